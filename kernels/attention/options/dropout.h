// Which weights dropout keeps: those of a given mask, or those that Philox draws.
#pragma once

#include "kernels/attention/tiling/operands.h"

namespace tl::kernels {

class Dropout {
 public:
  Dropout(Kernel& k, const Operands& operands);

  [[nodiscard]] Expr keeps(const QueryTile& tile, const Expr& row, const Expr& key) const;
  // `keeps` for a tile of transposed scores, in which two threads would make each draw. If a warp has 16
  // keys, it makes each once, and its lanes swap the outcomes. The tile's first query and `first_key` are
  // multiples of its extents.
  [[nodiscard]] std::function<Expr(const Expr& row, const Expr& column)> draw_tile(
      const QueryTile& tile, const Expr& first_key, int64_t rows, int64_t columns, int threads) const;
  void apply(const QueryTile& tile, const Expr& first_key, const Buffer& weights) const;
  // What makes up for the dropped weights.
  [[nodiscard]] Expr gain() const { return rate_ ? 1 / (1 - *rate_) : Expr(1.0); }

 private:
  struct Generator {
    std::variant<Expr, Buffer> seed;
    Expr offset;
    Expr threshold;
  };

  [[nodiscard]] std::array<Expr, 4> draw(const QueryTile& tile, const Expr& block_row,
                                         const Expr& block_column, const Expr& lane) const;
  // Whether the draw keeps the weight of key `j` in row `i % 16` of a block.
  [[nodiscard]] Expr drawn(const QueryTile& tile, const Expr& block_row, const Expr& i, const Expr& j) const;

  Expr heads_;
  std::optional<Expr> rate_;
  std::optional<Buffer> mask_;
  std::optional<Generator> generator_;
};

}  // namespace tl::kernels
