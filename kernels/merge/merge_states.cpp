// Joins any number of attention results over disjoint keys: an online softmax whose scores are their s.
#include "kernels/merge/merge_states.h"

#include <algorithm>

#include "kernels/merge/weights.h"
#include "kernels/one_call.h"
#include "kernels/parameters.h"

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

// Each of 128 threads loads four vectors at a time. They belong to one row, unless there are too few rows to
// fill the GPU: then a block takes fewer rows, and more of their states.
MergeTile merge_tile(DType dtype, int64_t tokens, int64_t states, int64_t heads, int64_t head_dim,
                     std::string_view arch) {
  const auto enough_blocks = static_cast<double>(4 * multiprocessors(arch));
  const int64_t elements = 128 * 4 * 16 / dtype_bytes(dtype);
  const int64_t columns = power_of_two_for(head_dim, elements / 4);
  int64_t depth = power_of_two_for(states, 4);
  const auto rows = [&] { return elements / columns / depth; };
  while (depth < states && rows() > 1 && static_cast<double>(tokens) * heads / rows() < enough_blocks)
    depth *= 2;
  const int64_t block_heads = power_of_two_for(heads, rows());
  // Equal turns, since a state past the last costs as many instructions as any other.
  const int64_t turns = ceildiv(std::max<int64_t>(states, 1), depth);
  return {rows() / block_heads, depth > 4 ? depth : std::max<int64_t>(ceildiv(states, turns), 1), block_heads,
          columns};
}

void merge_states(const TensorView& v_parts, const TensorView& s_parts, const TensorView& v,
                  const std::optional<TensorView>& s, LogBase base, const Where& where) {
  demand_rank("merge_states", "v_parts", v_parts, 4);
  launch("merge_states", {{"base", name_of(base)}, {"write_s", s.has_value()}},
         ArgumentList({{"v_parts", v_parts}, {"s_parts", s_parts}, {"v", v}}, {{"s", s}}), where);
}

namespace {

Program from_parameters(Parameters& parameters) {
  const LogBase base = read_base(parameters);
  MergeStatesConfig config{.dtype = parameters.dtype("dtype", f16, "v_parts")};
  config.out_dtype = parameters.dtype("out_dtype", config.dtype, "v");
  config.head_dim = parameters.extent("head_dim", config.head_dim, "v_parts", 3);
  config.write_s = parameters.flag("write_s", true);
  const MergeTile tile = parameters.read(
      [dtype = config.dtype, head_dim = config.head_dim, arch = parameters.arch()](const CallInfo& call) {
        return merge_tile(dtype, call.size("T", "v_parts", 0).value_or(2048),
                          call.size("N", "v_parts", 1).value_or(8), call.size("H", "v_parts", 2).value_or(32),
                          head_dim, arch);
      });
  config.tile = {
      parameters.integer("block_tokens", tile.tokens), parameters.integer("block_states", tile.states),
      parameters.integer("block_heads", tile.heads), parameters.integer("block_columns", tile.columns)};
  config.grid = read_grid(parameters);
  parameters.candidates("block_states", {2, 4, 8, 16});
  parameters.candidates("block_heads", {2, 4, 8, 16});
  parameters.candidates("threads", {64, 128, 256});
  return merge_states(base, config);
}

TL_PROGRAM(merge_states, "joins any number of attention results over disjoint keys", from_parameters);

}  // namespace
}  // namespace tl::kernels
