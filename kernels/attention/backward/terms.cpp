// The first launch of attention's backward pass, which finds the terms of each query.
#include <numbers>

#include "kernels/attention/backward/problem.h"
#include "kernels/attention/host/configuration.h"

namespace tl::kernels {
namespace {

// Up to here, the rounding of lse changes a weight by under 2^-14 of itself.
constexpr double kLargestExactLse = 256;
// Of lse: all that its roundings can add up to.
constexpr double kLseError = 0x1p-20;
constexpr int64_t kKeysOfAStep = 32;
constexpr double kLowest = std::numeric_limits<float>::lowest();

Expr with_lowest_bit(const Expr& shift, int bit) { return bitcast(f32, (bitcast(i32, shift) & ~1) | bit); }

// Huge scores, or a bias that stands for a mask, swallow the logarithm of the sum in lse. This finds each
// row's greatest score and its sum again, and keeps them apart. `lse` is natural, and -inf for an idle row.
void find_top_and_shift(const BackwardProblem& problem, const QueryTile& tile, const Buffer& lse,
                        const Buffer& tops, const Buffer& terms) {
  const Scoring& scoring = problem.scoring;
  const int64_t rows = lse.shape()[0];
  const Expr factor = scoring.late_scale() * std::numbers::log2e;
  auto q = problem.alloc_queries(rows, "q_tile");
  auto keys = problem.alloc_queries(kKeysOfAStep, "k_tile");
  auto scores = alloc_fragment(f32, {rows, kKeysOfAStep}, "scores");
  auto top = alloc_fragment(f32, {rows}, "top");
  auto new_top = alloc_fragment(f32, {rows}, "new_top");
  auto sum = alloc_fragment(f32, {rows}, "sum");

  problem.operands.load_queries(tile, q);
  fill(top, kLowest);
  clear(sum);
  for (const Expr n : serial(scoring.first_visible(tile) / kKeysOfAStep,
                             ceildiv(scoring.end_of_visible(tile), kKeysOfAStep))) {
    problem.operands.load_keys(tile, n * kKeysOfAStep, keys);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    scoring.apply(tile, n * kKeysOfAStep, {scores});
    copy(top, new_top);
    reduce_max(scores, new_top, 1, {.clear = false});
    for (const Expr i : parallel(rows)) sum(i) *= exp2(min((top(i) - new_top(i)) * factor, 0));
    copy(new_top, top);
    for (auto [i, j] : parallel(rows, kKeysOfAStep)) scores(i, j) = exp2((scores(i, j) - top(i)) * factor);
    reduce_sum(scores, sum, 1, {.clear = false});
  }
  for (const Expr i : parallel(rows)) {
    // If the call has only a part of the keys, as one rank of a ring does, lse exceeds that of its own.
    const Expr excess = lse(i) - fma(top(i), scoring.late_scale(), log(sum(i)));
    const Expr of_other_keys = if_then_else(excess <= abs(lse(i)) * kLseError, 0, excess);
    const Expr is_idle = lse(i) == -infinity || sum(i) == 0;
    tops(i) = if_then_else(abs(top(i)) < infinity, top(i), 0);
    const Expr shift = -log2(sum(i)) - of_other_keys * std::numbers::log2e;
    terms(kShift, i) = with_lowest_bit(if_then_else(is_idle, kLowest, max(shift, kLowest)), 1);
  }
}

}  // namespace

void find_terms(Kernel& k, const BackwardProblem& problem) {
  const auto& [config, sizes] = std::tie(problem.operands.config, problem.operands.sizes);
  const int64_t rows = config.block_m;
  const auto d_lse =
      problem.config.d_lse ? std::optional(k.input("d_lse", f32, shape_of_lse(config, sizes))) : std::nullopt;
  auto [h, index, b] = k.grid(sizes.heads, problem.tiles.count(), problem.tiles.batches());
  const QueryTile tile = problem.tiles.at(b, h, index);
  const Expr first_row = tile.query_start + tile.first_query;
  const Buffer terms = problem.terms(b, h, all, block(index, rows));

  auto products = alloc_fragment(f32, {rows, tile_width(config.value_dim)}, "products");
  auto delta = alloc_fragment(f32, {rows}, "delta");
  for (auto [i, d] : parallel(rows, products.shape()[1])) {
    products(i, d) = cast(f32, problem.operands.o().element(b, first_row + i, h, d)) *
                     problem.d_o.element(b, first_row + i, h, d);
  }
  reduce_sum(products, delta, 1);
  if (problem.d_q_sums) clear((*problem.d_q_sums)(b, h, block(index, rows), all));

  const double to_base_2 = config.options.base == LogBase::e ? std::numbers::log2e : 1;
  const double to_base_e = config.options.base == LogBase::e ? 1 : std::numbers::ln2;
  const auto of_row = [&](const Buffer& sums, const Expr& row) {
    return Expr(config.arguments.cu_seqlens ? sums(h, row) : sums(b, h, row));
  };
  auto natural_lse = alloc_shared(f32, {rows}, "natural_lse");
  auto is_huge = alloc_fragment(i32, {rows}, "is_huge");
  auto any_is_huge = alloc_fragment(i32, {1}, "any_is_huge");
  for (const Expr i : parallel(rows)) {
    const Expr lse = of_row(problem.operands.tensors.lse.value().tensor, first_row + i);
    const Expr is_live = tile.first_query + i < tile.queries && lse != -infinity;
    const Expr through_lse = d_lse ? of_row(*d_lse, first_row + i) / to_base_e : Expr(0.0);
    terms(kDelta, i) = if_then_else(is_live, delta(i) - through_lse, 0);
    terms(kShift, i) = with_lowest_bit(if_then_else(is_live, lse * -to_base_2, -infinity), 0);
    natural_lse(i) = if_then_else(is_live, lse * to_base_e, -infinity);
    is_huge(i) = is_live && abs(lse) > kLargestExactLse;
  }
  reduce_max(is_huge, any_is_huge, 0);
  when_rare(any_is_huge(0),
            [&] { find_top_and_shift(problem, tile, natural_lse, problem.tops(b, h, index, all), terms); });
}

}  // namespace tl::kernels
