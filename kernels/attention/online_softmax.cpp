#include "kernels/attention/online_softmax.h"

#include <numbers>

namespace tl::kernels {
namespace {

// Any offset gives the same softmax, so a row keeps its maximum until a weight would pass 2^kHeadroom.
constexpr double kHeadroom = 8;

// The factor f for the weights exp2(score * f - top * f) of a row. Past 2^27, the rounding of top * f
// alone could push a weight out of f16, so f is cut to a power of two, which makes the product exact.
// Scores that large are too coarse for the difference to show.
Expr row_factor(const Expr& factor, const Expr& top) {
  const Expr power_of_two = bitcast(f32, bitcast(i32, factor) & 0x7f800000);
  return if_then_else(abs(top * factor) < 0x1p27, factor, power_of_two);
}

}  // namespace

OnlineSoftmax::OnlineSoftmax(int64_t rows, const Expr& scale)
    : rows_(rows),
      scale_(scale),
      row_max_(alloc_fragment(f32, {rows}, "row_max")),
      block_max_(alloc_fragment(f32, {rows}, "block_max")),
      row_sum_(alloc_fragment(f32, {rows}, "row_sum")),
      slope_(alloc_fragment(f32, {rows}, "slope")),
      shift_(alloc_fragment(f32, {rows}, "shift")),
      rescale_(alloc_fragment(f32, {rows}, "rescale")) {
  clear(row_sum_);
  fill(row_max_, -infinity);
  fill(slope_, 1);
  clear(shift_);
}

Expr OnlineSoftmax::weight(const Expr& score, const Expr& row) const {
  return exp2(fma(score, slope_(row), shift_(row)));
}

void OnlineSoftmax::weigh(const Buffer& scores) const {
  const Expr factor = scale_ * std::numbers::log2e;
  reduce_max(scores, block_max_, 1);
  fill(rescale_, 1);
  for (const Expr i : parallel(rows_)) {
    const Expr growth = (block_max_(i) - row_max_(i)) * factor;
    when(growth > kHeadroom, [&] {
      rescale_(i) = exp2(-growth);
      row_sum_(i) *= rescale_(i);
      row_max_(i) = block_max_(i);
      slope_(i) = row_factor(factor, row_max_(i));
      shift_(i) = -row_max_(i) * slope_(i);
    });
  }
  for (auto [i, j] : parallel(rows_, scores.shape()[1])) scores(i, j) = weight(scores(i, j), i);
  reduce_sum(scores, row_sum_, 1, {.clear = false});
}

void OnlineSoftmax::rescale(const Buffer& acc) const {
  for (auto [i, j] : parallel(rows_, acc.shape()[1])) acc(i, j) *= rescale_(i);
}

void OnlineSoftmax::normalize(const Buffer& acc, const Expr& gain) const {
  for (const Expr i : parallel(rows_)) rescale_(i) = if_then_else(row_sum_(i) == 0, 0, gain / row_sum_(i));
  rescale(acc);
}

Expr OnlineSoftmax::log_sum(const Expr& row, LogBase base) const {
  const Expr natural = row_max_(row) * scale_ + log(row_sum_(row));
  return base == LogBase::e ? natural : natural * std::numbers::log2e;
}

Expr OnlineSoftmax::probability(const Expr& score, const Expr& row) const {
  return if_then_else(row_sum_(row) == 0, 0, weight(score, row) / row_sum_(row));
}

}  // namespace tl::kernels
