// Rounds f32 tiles for the tensor cores. f16 has three more bits than bf16 but little range, so each of its
// rows takes a unit that makes it fit.
#pragma once

#include "tl/dsl.h"

namespace tl::kernels {

struct Factor {
  [[nodiscard]] Expr unit(const Expr& row) const { return units ? Expr((*units)(row)) : Expr(1.0); }

  Buffer values;
  std::optional<Buffer> units;
};

// Into `values`, or into a new fragment. A row's unit leaves room for it to grow 256 times.
Factor rounded(const Buffer& exact, const Buffer& values);
Factor rounded(const Buffer& exact, DType dtype);
// Without units, for numbers that are known to fit.
Factor narrowed(const Buffer& exact, const Buffer& values);

// A new fragment with a b, still in the units of a's rows.
Buffer product(const Buffer& a, const Buffer& b, GemmOptions options = {});
// sum += a b
void add_product(const Factor& a, const Buffer& b, const Buffer& sum);

// A new shared tile with the transpose of a fragment that has a column for each token.
Buffer by_tokens(const Buffer& fragment, DType dtype);

using Formula = std::function<Expr(const Expr& row, const Expr& column)>;
// New fragments of f32, and a view of f32 that is stored nowhere.
Buffer filled(int64_t rows, int64_t columns, const Formula& element);
inline Buffer zeros(int64_t rows, int64_t columns) {
  return filled(rows, columns, [](const Expr&, const Expr&) { return Expr(0.0); });
}
inline Buffer computed_like(const Buffer& tile, const Formula& element) {
  return computed(f32, {tile.shape()[0], tile.shape()[1]}, element);
}

}  // namespace tl::kernels
