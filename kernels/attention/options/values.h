// The factors of attention's second product, with v in each of its forms.
//
// Tensor cores read 8-bit values only along the keys, and tensors hold them the other way. With
// `turn_values`, a launch transposes them once into a workspace, from which TMA loads them as they are.
#pragma once

#include "kernels/attention/options/seen_keys.h"
#include "kernels/attention/tiling/key_tiling.h"

namespace tl::kernels {

class Values {
 public:
  Values(Kernel& k, const Operands& operands, const QueryTiles& tiles, const SeenKeys& seen_keys);

  // The weights as the first factor, with the keys in the order of `load`.
  [[nodiscard]] Buffer round(const Buffer& weights) const;
  // The second factor. Latent values are columns of `keys`.
  [[nodiscard]] Buffer load(const QueryTile& tile, const Expr& first_key, const Buffer& keys) const;

 private:
  const AttentionConfig& config_;
  const SeenKeys& seen_keys_;
  KeyTiling tiling_;
  int64_t width_;
  std::optional<Buffer> turned_;  // [batches, key heads, blocks of keys, columns, keys]
};

}  // namespace tl::kernels
