// Joins any number of attention results over disjoint keys: an online softmax whose scores are their s.
#include "kernels/merge/merge_states.h"

#include <algorithm>

#include "kernels/host/parameters.h"
#include "kernels/merge/weights.h"

namespace tl::kernels {

Merged merge(LogBase base, const MergeTile& tile, const States& given) {
  const auto& [tokens, states, heads, columns] = tile;
  const Expr& N = given.count;
  // States come first, so that they are the last to be spread over threads.
  auto v = alloc_fragment(given.dtype, {states, tokens, heads, columns}, "values");
  auto terms = alloc_fragment(f32, {states, tokens, heads, columns}, "terms");
  auto acc = alloc_fragment(f32, {tokens, heads, columns}, "acc");
  auto weights = alloc_fragment(f32, {states, tokens, heads}, "weights");
  auto top = alloc_fragment(f32, {tokens, heads}, "top");
  auto rescale = alloc_fragment(f32, {tokens, heads}, "rescale");
  auto sum = alloc_fragment(f32, {tokens, heads}, "sum");

  clear(acc);
  clear(sum);
  fill(top, -infinity);
  for (const Expr first : serial(0, N, states)) {
    for (auto [n, i, j, d] : parallel(states, tokens, heads, columns))
      v(n, i, j, d) = given.value(i, first + n, j, d);
    for (auto [n, i, j] : parallel(states, tokens, heads)) {
      const Expr s = given.log_sum(i, first + n, j);
      weights(n, i, j) = if_then_else(first + n < N, log_weight(s), -infinity);
    }
    copy(top, rescale);
    reduce_max(weights, top, 0, {.clear = false});
    for (auto [i, j] : parallel(tokens, heads)) {
      rescale(i, j) = power(base, rescale(i, j) - offset_for(top(i, j)));
      sum(i, j) *= rescale(i, j);
    }
    for (auto [n, i, j] : parallel(states, tokens, heads))
      weights(n, i, j) = power(base, weights(n, i, j) - offset_for(top(i, j)));
    reduce_sum(weights, sum, 0, {.clear = false});
    for (auto [i, j, d] : parallel(tokens, heads, columns))
      acc(i, j, d) = weighted(rescale(i, j), acc(i, j, d));
    for (auto [n, i, j, d] : parallel(states, tokens, heads, columns))
      terms(n, i, j, d) = weighted(weights(n, i, j), v(n, i, j, d));
    reduce_sum(terms, acc, 0, {.clear = false});
  }

  // One weight is 1 unless all states are empty.
  for (auto [i, j, d] : parallel(tokens, heads, columns)) acc(i, j, d) *= 1 / max(sum(i, j), 1);
  for (auto [i, j] : parallel(tokens, heads)) top(i, j) += logarithm(base, sum(i, j));
  return {acc, top};
}

Program merge_states(LogBase base, const MergeStatesConfig& config) {
  const auto& [dtype, out_dtype, D, write_s, tile, grid] = config;
  const auto& [tokens, states, heads, columns] = tile;
  demand_float("merge_states", dtype, true);
  demand_float_type("merge_states", "out_dtype", out_dtype);
  demand_positive("merge_states", {{"head_dim", D},
                                   {"block_tokens", tokens},
                                   {"block_states", states},
                                   {"block_heads", heads},
                                   {"block_columns", columns}});

  Kernel k("merge_states");
  auto [T, N, H] = k.dims(Size{"T", 2048}, Size{"N", 8}, Size{"H", 32});
  auto Vs = k.input("v_parts", dtype, {T, N, H, D});
  auto Ss = k.input("s_parts", f32, {T, N, H});
  auto V = k.output("v", out_dtype, {T, H, D});
  auto S = write_s ? std::optional(k.output("s", f32, {T, H})) : std::nullopt;
  auto [c, h, t] = k.grid(ceildiv(D, columns), ceildiv(H, heads), ceildiv(T, tokens), grid);
  const Merged merged = merge(base, tile,
                              {N, dtype,
                               [&](const Expr& i, const Expr& n, const Expr& j, const Expr& d) {
                                 return Expr(Vs(t * tokens + i, n, h * heads + j, c * columns + d));
                               },
                               [&](const Expr& i, const Expr& n, const Expr& j) {
                                 return Expr(Ss(t * tokens + i, n, h * heads + j));
                               }});
  copy(merged.values, V(block(t, tokens), block(h, heads), block(c, columns)));
  if (S) when(c == 0, [&] { copy(merged.log_sums, (*S)(block(t, tokens), block(h, heads))); });
  return k.finish();
}

}  // namespace tl::kernels
