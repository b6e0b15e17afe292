// The gradient of the sinks. A sink's value is zero, so each query adds its weight times -delta. The other
// gradients need nothing of the sinks but lse.
#include <numbers>

#include "kernels/attention/backward/problem.h"

namespace tl::kernels {

void sum_for_sinks(Kernel& k, const BackwardProblem& problem) {
  constexpr int64_t kAtOnce = 256;
  const auto& [config, sizes] = std::tie(problem.operands.config, problem.operands.sizes);
  const Buffer sinks = k.input("sinks", f32, {sizes.heads});
  if (!problem.config.d_sinks) return;
  const Buffer d_sinks = k.output("d_sinks", f32, {sizes.heads});
  const Expr count = problem.tiles.batches() * problem.tiles.count();
  const Buffer of_tiles = k.workspace("d_sinks_of_tiles", f32, {sizes.heads, count});
  const auto sum_of = [](const Buffer& terms) {
    auto sum = alloc_fragment(f32, {1}, "sum");
    reduce_sum(terms, sum, 0);
    return Expr(sum(0));
  };
  {
    auto [h, index, b] = k.grid(sizes.heads, problem.tiles.count(), problem.tiles.batches());
    const QueryTile tile = problem.tiles.at(b, h, index);
    auto terms = alloc_fragment(f32, {config.block_m}, "terms");
    for (const Expr i : parallel(config.block_m)) {
      const Expr stored =
          problem.operands.tensors.lse.value().element(b, tile.query_start + tile.first_query + i, h, 0);
      const Expr lse = config.options.base == LogBase::e ? stored : stored * std::numbers::ln2;
      const Expr is_live =
          tile.first_query + i < tile.queries && tile.batch < sizes.batches && lse != -infinity;
      terms(i) = if_then_else(
          is_live, -exp(min(sinks(h) - lse, 0)) * problem.terms(b, h, kDelta, index * config.block_m + i), 0);
    }
    of_tiles(h, b * problem.tiles.count() + index) = sum_of(terms);
  }
  const Expr h = k.grid(sizes.heads);
  auto terms = alloc_fragment(f32, {kAtOnce}, "terms");
  clear(terms);
  for (const Expr first : serial(0, count, kAtOnce))
    for (const Expr i : parallel(kAtOnce)) terms(i) += of_tiles(h, first + i);
  d_sinks(h) = sum_of(terms);
}

}  // namespace tl::kernels
