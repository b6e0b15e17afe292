// Loads keys and values with zeros in place of those that no query sees. A cache may hold anything there, and
// even a weight of 0 would let a NaN through.
#pragma once

#include "kernels/attention/options/scoring.h"
#include "kernels/attention/tiling/query_tiles.h"

namespace tl::kernels {

class SeenKeys {
 public:
  // For the user's mask, this adds a launch that looks for a query to each key.
  SeenKeys(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring);

  void load_keys(const QueryTile& tile, const Expr& first_key, const Buffer& to) const;
  void load_values(const QueryTile& tile, const Expr& first_key, const Buffer& to) const;

 private:
  void survey(Kernel& k, const QueryTiles& tiles) const;
  void load(const HeadTensor& from, const QueryTile& tile, const Expr& first_key, const Buffer& to) const;
  [[nodiscard]] Element mark(const QueryTile& tile, const Expr& key) const;
  [[nodiscard]] Expr is_in_range(const QueryTile& tile, const Expr& key) const;

  const Operands& operands_;
  const Scoring& scoring_;
  std::optional<Buffer> marks_;  // [batches, key heads, keys]
};

}  // namespace tl::kernels
