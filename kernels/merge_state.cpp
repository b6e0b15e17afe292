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
  const auto& [dtype, D, block_elements, options] = config;
  demand_float("merge_state", dtype, true);
  demand_positive("merge_state", {{"head_dim", D}, {"block_elements", block_elements}});
  const auto power = base == LogBase::two ? exp2 : exp;
  const auto logarithm = base == LogBase::two ? log2 : log;
  const int64_t columns = std::min(D, block_elements);
  const int64_t rows = block_elements / columns;

  Kernel k("merge_state");
  auto [T, H] = k.dims(Size{"T", 2048}, Size{"H", 32});
  auto Va = k.input("v_a", dtype, {T, H, D});
  auto Sa = k.input("s_a", f32, {T, H});
  auto Vb = k.input("v_b", dtype, {T, H, D});
  auto Sb = k.input("s_b", f32, {T, H});
  auto V = k.output("v", dtype, {T, H, D});
  auto S = k.output("s", f32, {T, H});
  auto [m, n] = k.grid(ceildiv(T * H, rows), ceildiv(D, columns), options);

  auto weight_a = alloc_fragment(f32, {rows}, "weight_a");
  auto weight_b = alloc_fragment(f32, {rows}, "weight_b");
  auto merged = alloc_fragment(f32, {rows}, "merged");
  const auto token = [&](const Expr& i) { return (m * rows + i) / H; };
  const auto head = [&](const Expr& i) { return (m * rows + i) % H; };

  for (const Expr i : parallel(rows)) {
    const Expr a = log_weight(Sa(token(i), head(i)));
    const Expr b = log_weight(Sb(token(i), head(i)));
    const Expr top = if_then_else(max(a, b) == -infinity, 0, max(a, b));
    const Expr share_a = power(a - top);
    const Expr share_b = power(b - top);
    const Expr sum = share_a + share_b;
    const Expr reciprocal = if_then_else(sum == 0, 0, 1 / sum);
    weight_a(i) = share_a * reciprocal;
    weight_b(i) = share_b * reciprocal;
    merged(i) = top + logarithm(sum);
  }
  for (auto [i, j] : parallel(rows, columns)) {
    const Expr t = token(i);
    const Expr h = head(i);
    const Expr d = n * columns + j;
    V(t, h, d) = weighted(weight_a(i), Va(t, h, d)) + weighted(weight_b(i), Vb(t, h, d));
  }
  when(n == 0, [&] {
    for (const Expr i : parallel(rows)) S(token(i), head(i)) = merged(i);
  });
  return k.finish();
}

namespace {

Program from_parameters(Parameters& parameters) {
  const LogBase base = parameters.choice("base", {"2", "e"}) == "2" ? LogBase::two : LogBase::e;
  MergeStateConfig config;
  config.dtype = parameters.dtype("dtype", config.dtype, "v_a");
  config.head_dim = parameters.extent("head_dim", config.head_dim, "v_a", 2);
  config.block_elements = parameters.integer("block_elements", config.block_elements);
  config.grid = read_grid(parameters);
  return merge_state(base, config);
}

TL_PROGRAM(merge_state, "joins two attention results over disjoint keys", from_parameters);

}  // namespace
}  // namespace tl::kernels
