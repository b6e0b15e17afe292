// The scales that make stored queries, keys and values the true ones.
#pragma once

#include "kernels/attention/tiling/operands.h"

namespace tl::kernels {

// A tensor [B or 1, Hk or 1] of them.
class HeadScales {
 public:
  HeadScales(Kernel& k, const std::string& name, const Expr& batches, const Expr& key_heads);

  [[nodiscard]] Expr at(const Expr& batch, const Expr& key_head) const;
  // Fails the launch unless it is finite and not negative.
  void check_at(const Expr& batch, const Expr& key_head) const;

 private:
  std::string name_;
  Expr batches_;
  Expr heads_;
  Buffer tensor_;
};

struct Quantization {
  static Quantization declare(Kernel& k, const Operands& operands);

  void check(const QueryTile& tile) const;
  // These give nothing for a factor of 1.
  [[nodiscard]] std::optional<Expr> of_scores(const QueryTile& tile) const;
  [[nodiscard]] std::optional<Expr> of_values(const QueryTile& tile) const;

  std::optional<HeadScales> q, k, v;
};

}  // namespace tl::kernels
