// The gradients of merge_state. With weights w_a + w_b = 1, v = w_a v_a + w_b v_b, and s_a moves w_a by
// ln(base) w_a w_b and s by w_a.
#include <numbers>

#include "kernels/host/parameters.h"
#include "kernels/merge/weights.h"

namespace tl::kernels {

Program merge_state_backward(LogBase base, const MergeStateBackwardConfig& config) {
  const auto& [dtype, D, has_d_s, grid] = config;
  demand_float("merge_state_backward", dtype, true);
  demand_positive("merge_state_backward", {{"head_dim", D}});
  constexpr int64_t kBlockElements = 2048;
  const int64_t columns = std::min(D, kBlockElements);
  const int64_t rows = std::min<int64_t>(kBlockElements / columns, 64);

  Kernel k("merge_state_backward");
  auto [T, H] = k.dims(Size{"T", 2048}, Size{"H", 32});
  auto Va = k.input("v_a", dtype, {T, H, D});
  auto Sa = k.input("s_a", f32, {T, H});
  auto Vb = k.input("v_b", dtype, {T, H, D});
  auto Sb = k.input("s_b", f32, {T, H});
  auto dV = k.input("d_v", dtype, {T, H, D});
  auto dS = has_d_s ? std::optional(k.input("d_s", f32, {T, H})) : std::nullopt;
  auto dVa = k.output("d_v_a", dtype, {T, H, D});
  auto dSa = k.output("d_s_a", f32, {T, H});
  auto dVb = k.output("d_v_b", dtype, {T, H, D});
  auto dSb = k.output("d_s_b", f32, {T, H});
  auto [h, m] = k.grid(H, ceildiv(T, rows), grid);

  auto weight_a = alloc_fragment(f32, {rows}, "weight_a");
  auto weight_b = alloc_fragment(f32, {rows}, "weight_b");
  auto products = alloc_fragment(f32, {rows, columns}, "products");
  auto pull = alloc_fragment(f32, {rows}, "pull");

  for (const Expr i : parallel(rows)) {
    const Expr log_a = log_weight(Sa(m * rows + i, h));
    const Expr log_b = log_weight(Sb(m * rows + i, h));
    const Expr top = offset_for(max(log_a, log_b));
    const Expr share_a = power(base, log_a - top);
    const Expr share_b = power(base, log_b - top);
    weight_a(i) = share_a / max(share_a + share_b, 1);
    weight_b(i) = share_b / max(share_a + share_b, 1);
  }
  clear(pull);
  for (const Expr n : serial(ceildiv(D, columns))) {
    for (auto [i, j] : parallel(rows, columns)) {
      const Expr t = m * rows + i;
      const Expr d = n * columns + j;
      const Expr d_v = cast(f32, dV(t, h, d));
      products(i, j) = d_v * weighted(weight_a(i) * weight_b(i), cast(f32, Va(t, h, d)) - Vb(t, h, d));
      dVa(t, h, d) = weight_a(i) * d_v;
      dVb(t, h, d) = weight_b(i) * d_v;
    }
    reduce_sum(products, pull, 1, {.clear = false});
  }
  for (const Expr i : parallel(rows)) {
    const Expr t = m * rows + i;
    const Expr through_v = pull(i) * (base == LogBase::two ? std::numbers::ln2 : 1);
    const Expr d_s = dS ? Expr((*dS)(t, h)) : Expr(0.0);
    dSa(t, h) = weighted(weight_a(i), d_s) + through_v;
    dSb(t, h) = weighted(weight_b(i), d_s) - through_v;
  }
  return k.finish();
}

}  // namespace tl::kernels
