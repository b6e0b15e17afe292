// The gradients of retention. With weights w_ij that depend on no input, o_i = sum_j w_ij (q_i . k_j) v_j,
// and each gradient is retention again, with the tensors in other roles:
//
//   d_q_i = sum_j w_ij (d_o_i . v_j) k_j
//   d_k_j = sum_i w_ij (v_j . d_o_i) q_i
//   d_v_j = sum_i w_ij (k_j . q_i) d_o_i
#include "kernels/host/parameters.h"
#include "kernels/retention/host/setup.h"
#include "kernels/retention/quadratic.h"

namespace tl::kernels {

Program retention_backward(const RetentionConfig& config) {
  demand_valid("retention_backward", config);
  const DType dtype = config.dtype;
  const int64_t block_m = config.block_m;
  const int64_t block_n = config.block_n;

  Kernel k("retention_backward");
  auto [B, S, H] = k.dims(Size{"B", 1}, Size{"S", 4096}, Size{"H", 32});
  const std::vector<Operand> like_q = {B, S, H, config.key_dim};
  const std::vector<Operand> like_v = {B, S, H, config.value_dim};
  auto Q = k.input("q", dtype, like_q);
  auto K = k.input("k", dtype, like_q);
  auto V = k.input("v", dtype, like_v);
  auto M = k.input("mask", dtype, {H, S, S});
  auto dO = k.input("d_o", dtype, like_v);
  auto dQ = k.output("d_q", dtype, like_q);
  auto dK = k.output("d_k", dtype, like_q);
  auto dV = k.output("d_v", dtype, like_v);
  auto Factors = k.workspace("row_factors", f32, {B, H, ceildiv(S, 4) * 4});

  {
    auto [m, h, b] = k.grid(ceildiv(S, block_m), H, B, config.schedule.grid);
    const ScoreRows scores(Q, K, b, h, m, config);
    auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
    auto mask = alloc_shared(dtype, {block_m, block_n}, "mask_tile");
    auto row_sum = alloc_fragment(f32, {block_m}, "row_sum");
    clear(row_sum);
    for (const Expr n : pipelined(ceildiv(S, block_n))) {
      scores.compute(n, s);
      copy(M(h, block(m, block_m), block(n, block_n)), mask);
      for (auto [i, j] : parallel(block_m, block_n)) s(i, j) *= mask(i, j);
      reduce_abssum(s, row_sum, 1, {.clear = false});
    }
    for (const Expr i : parallel(block_m)) Factors(b, h, m * block_m + i) = 1 / max(row_sum(i), 1);
  }

  const auto gradient = [&](const std::array<Buffer, 4>& roles, const RetentionConfig& dims, bool of_keys) {
    const int64_t columns = value_columns(dims.value_dim);
    const int64_t parts = ceildiv(dims.value_dim, columns);
    auto [m, part, b] = k.grid(ceildiv(S, block_m), H * parts, B, config.schedule.grid);
    const Expr h = part / parts;
    const auto apply_mask = [&](const Buffer& s, const Expr& n) {
      const Range queries = of_keys ? block(n, block_n) : block(m, block_m);
      const Range keys = of_keys ? block(m, block_m) : block(n, block_n);
      const Buffer weights = M(h, queries, keys);
      auto mask = alloc_shared(dtype, weights.shape(), "mask_tile");
      auto factors = alloc_shared(f32, {weights.shape()[0]}, "factors");
      copy(weights, mask);
      copy(Factors(b, h, queries), factors);
      for (auto [i, j] : parallel(block_m, block_n))
        s(i, j) *= of_keys ? mask(j, i) * factors(j) : mask(i, j) * factors(i);
    };
    retain(
        {roles[0], roles[1], roles[2], roles[3], b, h, m, block(part % parts, columns), S, false, apply_mask},
        dims);
  };
  gradient({dO, V, K, dQ}, with_dims_swapped(config), false);
  gradient({V, dO, Q, dK}, with_dims_swapped(config), true);
  gradient({K, Q, dO, dV}, config, true);
  return k.finish();
}

}  // namespace tl::kernels
