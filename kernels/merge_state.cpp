// Joins two attention results over disjoint keys, each weighted by its share of the softmax's sum.
#include <algorithm>

#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

// Either infinity marks a state that has seen no key.
Expr log_weight(const Expr& s) { return if_then_else(isinf(s), -infinity, s); }

// The v of an empty state may hold anything, even NaN.
Expr weighted(const Expr& weight, const Expr& v) {
  return weight * if_then_else(weight == 0, 0, cast(f32, v));
}

}  // namespace

Program merge_state(LogBase base, const MergeStateConfig& config) {
  const auto& [dtype, D, block_heads, block_elements, grid] = config;
  demand_float("merge_state", dtype, true);
  demand_positive("merge_state",
                  {{"head_dim", D}, {"block_heads", block_heads}, {"block_elements", block_elements}});
  const auto power = base == LogBase::two ? exp2 : exp;
  const auto logarithm = base == LogBase::two ? log2 : log;
  const int64_t columns = std::min(D, block_elements);
  const int64_t heads = std::min(block_heads, block_elements / columns);
  const int64_t tokens = block_elements / columns / heads;

  Kernel k("merge_state");
  auto [T, H] = k.dims(Size{"T", 2048}, Size{"H", 32});
  auto Va = k.input("v_a", dtype, {T, H, D});
  auto Sa = k.input("s_a", f32, {T, H});
  auto Vb = k.input("v_b", dtype, {T, H, D});
  auto Sb = k.input("s_b", f32, {T, H});
  auto V = k.output("v", dtype, {T, H, D});
  auto S = k.output("s", f32, {T, H});
  // Small blocks, with two vectors of each input a thread, end a short launch the soonest.
  GridOptions options = grid;
  if (options.threads == 0) options.threads = 64;
  auto [n, h, t] = k.grid(ceildiv(D, columns), ceildiv(H, heads), ceildiv(T, tokens), options);
  const auto part = [&](const auto& v) { return v(block(t, tokens), block(h, heads), block(n, columns)); };
  const auto sums = [&](const auto& s) { return s(block(t, tokens), block(h, heads)); };

  auto a = alloc_fragment(dtype, {tokens, heads, columns}, "a");
  auto b = alloc_fragment(dtype, {tokens, heads, columns}, "b");
  auto weight_a = alloc_fragment(f32, {tokens, heads}, "weight_a");
  auto weight_b = alloc_fragment(f32, {tokens, heads}, "weight_b");
  auto merged = alloc_fragment(f32, {tokens, heads}, "merged");

  copy(part(Va), a);
  copy(part(Vb), b);
  copy(sums(Sa), weight_a);
  copy(sums(Sb), weight_b);
  for (auto [i, j] : parallel(tokens, heads)) {
    const Expr log_a = log_weight(weight_a(i, j));
    const Expr log_b = log_weight(weight_b(i, j));
    const Expr top = if_then_else(max(log_a, log_b) == -infinity, 0, max(log_a, log_b));
    const Expr share_a = power(log_a - top);
    const Expr share_b = power(log_b - top);
    const Expr sum = share_a + share_b;
    const Expr reciprocal = 1 / max(sum, 1);  // one share is 1 unless both states are empty
    weight_a(i, j) = share_a * reciprocal;
    weight_b(i, j) = share_b * reciprocal;
    merged(i, j) = top + logarithm(sum);
  }
  for (auto [i, j, d] : parallel(tokens, heads, columns))
    a(i, j, d) = weighted(weight_a(i, j), a(i, j, d)) + weighted(weight_b(i, j), b(i, j, d));
  copy(a, part(V));
  when(n == 0, [&] { copy(merged, sums(S)); });
  return k.finish();
}

namespace {

Program from_parameters(Parameters& parameters) {
  const LogBase base = parameters.choice("base", {"2", "e"}) == "2" ? LogBase::two : LogBase::e;
  MergeStateConfig config;
  config.dtype = parameters.dtype("dtype", config.dtype, "v_a");
  config.head_dim = parameters.extent("head_dim", config.head_dim, "v_a", 2);
  config.block_heads = parameters.integer("block_heads", config.block_heads);
  config.block_elements = parameters.integer("block_elements", config.block_elements);
  config.grid = read_grid(parameters);
  parameters.candidates("block_elements", {1024, 2048, 4096, 8192});
  parameters.candidates("threads", {128, 256, 512});
  return merge_state(base, config);
}

TL_PROGRAM(merge_state, "joins two attention results over disjoint keys", from_parameters);

}  // namespace
}  // namespace tl::kernels
