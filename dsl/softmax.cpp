#include "tl/dsl/softmax.h"

#include <cmath>
#include <numbers>

#include "dsl/builder.h"
#include "dsl/composition.h"
#include "tl/dsl/math.h"

namespace tl {
namespace {

using namespace detail;

// Any offset gives the same softmax, so a row keeps its maximum until a weight would pass 2^kHeadroom.
constexpr double kHeadroom = 8;
// In 8 bits, a new maximum's weight is 2^kNarrowStart, and may grow to just under e4m3's 448.
constexpr double kNarrowStart = 7;
constexpr double kNarrowHeadroom = 1.75;

auto on_behalf_of(SourceLocation caller) { return Builder::current(caller).on_behalf_of(caller); }

// The factor f for the weights exp2(score * f - top * f) of a row. Past 2^27, the rounding of top * f
// alone could push a weight out of f16, so f is cut to a power of two, which makes the product exact.
// Scores that large are too coarse for the difference to show.
Expr row_factor(const Expr& factor, const Expr& top) {
  const Expr power_of_two = bitcast(f32, bitcast(i32, factor) & 0x7f800000);
  return if_then_else(abs(top * factor) < 0x1p27, factor, power_of_two);
}

// It is tested as early as it is known: here, at the launch, or in the kernel.
Expr positive_scale(const Operand& given) {
  const SourceLocation where = given.where();
  const auto scope = on_behalf_of(where);
  const std::string message = "the scale of a softmax must be positive";
  Builder& builder = Builder::current(where);
  const Expr scale = cast(f32, given);
  const Value value = builder.values(where, scale.node()).front();
  const Expr is_positive = bitcast(i32, scale) > 0;
  if (llvm::APFloat constant(0.0F); mlir::matchPattern(value, mlir::m_ConstantFloat(&constant))) {
    if (constant.isNegative() || constant.isZero()) fail(where, message);
  } else if (value.getDefiningOp<tile::ScalarOp>()) {
    builder.host<tile::RequireOp>(where, builder.values(where, is_positive.node()).front(), message);
  } else {
    check(is_positive, message);
  }
  return scale;
}

// Gives the number of its columns.
int64_t demand_rows(const char* function, const Buffer& tile, int64_t rows, SourceLocation where) {
  demand_box(function, tile, where);
  if (tile.dtype() != f32 || tile.shape().size() != 2 || tile.shape()[0] != rows)
    fail(where, fmt::format("{} needs a matrix of f32 with the softmax's {} rows, not {}", function, rows,
                            label(tile, where)));
  return tile.shape()[1];
}

Buffer for_each_row(Extent rows, const char* name) {
  const auto scope = on_behalf_of(rows.where);
  return alloc_fragment(f32, {rows}, name);
}

}  // namespace

OnlineSoftmax::OnlineSoftmax(Extent rows, const Operand& scale, DType rounded_to)
    : rows_(rows.value),
      scale_(positive_scale(scale)),
      is_narrow_(rounded_to == e4m3 || rounded_to == e5m2),
      row_max_(for_each_row(rows, "row_max")),
      block_max_(for_each_row(rows, "block_max")),
      row_sum_(for_each_row(rows, "row_sum")),
      slope_(for_each_row(rows, "slope")),
      shift_(for_each_row(rows, "shift")),
      rescale_(for_each_row(rows, "rescale")) {
  const auto scope = on_behalf_of(rows.where);
  clear(row_sum_);
  fill(row_max_, -infinity);
  fill(slope_, 1);
  clear(shift_);
}

Expr OnlineSoftmax::weight(const Operand& score, const Operand& row) const {
  return exp2(fma(score, slope_(row), shift_(row)));
}

void OnlineSoftmax::weigh(const Buffer& scores, SourceLocation where) const {
  const auto scope = on_behalf_of(where);
  const int64_t columns = demand_rows("weigh", scores, rows_, where);
  const Expr factor = scale_ * std::numbers::log2e;
  reduce_max(scores, block_max_, 1);
  fill(rescale_, 1);
  for (const Expr i : parallel(rows_)) {
    const Expr growth = (block_max_(i) - row_max_(i)) * factor;
    when(growth > (is_narrow_ ? kNarrowHeadroom : kHeadroom), [&] {
      rescale_(i) = exp2(-growth);
      row_sum_(i) *= rescale_(i);
      row_max_(i) = block_max_(i);
      slope_(i) = row_factor(factor, row_max_(i));
      shift_(i) = is_narrow_ ? fma(-row_max_(i), slope_(i), kNarrowStart) : -row_max_(i) * slope_(i);
    });
  }
  for (auto [i, j] : parallel(rows_, columns)) scores(i, j) = weight(scores(i, j), i);
  reduce_sum(scores, row_sum_, 1, {.clear = false});
}

void OnlineSoftmax::rescale(const Buffer& sum, SourceLocation where) const {
  const auto scope = on_behalf_of(where);
  for (auto [i, j] : parallel(rows_, demand_rows("rescale", sum, rows_, where))) sum(i, j) *= rescale_(i);
}

void OnlineSoftmax::normalize(const Buffer& sum, const Operand& gain, SourceLocation where) const {
  const auto scope = on_behalf_of(where);
  demand_rows("normalize", sum, rows_, where);
  for (const Expr i : parallel(rows_)) rescale_(i) = if_then_else(row_sum_(i) == 0, 0, gain / row_sum_(i));
  rescale(sum);
}

Expr OnlineSoftmax::log_sum(const Operand& row) const {
  const auto scope = on_behalf_of(row.where());
  return row_max_(row) * scale_ +
         log(is_narrow_ ? row_sum_(row) * std::exp2(-kNarrowStart) : Expr(row_sum_(row)));
}

Expr OnlineSoftmax::probability(const Operand& score, const Operand& row) const {
  const auto scope = on_behalf_of(row.where());
  return if_then_else(row_sum_(row) == 0, 0, weight(score, row) / row_sum_(row));
}

}  // namespace tl
