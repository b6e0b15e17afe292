// Retention with its layouts, warp policy and schedule spelled out. The accumulator is kept normalised,
// so there is no division at the end. The numbers are those that the schedule knows the statements by.
#include "kernels/retention/host/setup.h"

namespace tl::kernels {

Program retention_scheduled(const RetentionConfig& config) {
  const auto& [dtype, key_dim, value_dim, BM, BN, schedule, arch] = config;
  demand_valid("retention_scheduled", config);
  const int64_t D = padded(key_dim);
  const int64_t Dv = padded(value_dim);
  GridOptions options = schedule.grid;
  if (options.threads == 0) options.threads = 256;

  Kernel k("retention_scheduled");
  auto [B, S, H] = k.dims(Size{"B", 1}, Size{"S", 4096}, Size{"H", 32});
  auto Q = k.input("q", dtype, {B, S, H, key_dim});
  auto K = k.input("k", dtype, {B, S, H, key_dim});
  auto V = k.input("v", dtype, {B, S, H, value_dim});
  auto M = k.input("mask", dtype, {H, S, S});
  auto O = k.output("o", dtype, {B, S, H, value_dim});
  auto [m, h, b] = k.grid(ceildiv(S, BM), H, B, options);

  auto Qs = alloc_shared(dtype, {BM, D}, "Qs");
  auto Ks = alloc_shared(dtype, {BN, D}, "Ks");
  auto Vs = alloc_shared(dtype, {BN, Dv}, "Vs");
  auto Ms = alloc_shared(dtype, {BM, BN}, "Ms");
  auto As = alloc_shared(dtype, {BM, BN}, "As");
  auto Os = alloc_shared(dtype, {BM, Dv}, "Os");
  auto Mr = alloc_fragment(dtype, {BM, BN}, "Mr");
  auto Ah = alloc_fragment(dtype, {BM, BN}, "Ah");
  auto A = alloc_fragment(f32, {BM, BN}, "A");
  auto A1 = alloc_fragment(f32, {BM, BN}, "A1");
  auto acc = alloc_fragment(f32, {BM, Dv}, "acc");
  auto part = alloc_fragment(f32, {BM}, "part");
  auto total = alloc_fragment(f32, {BM}, "total");
  auto r = alloc_fragment(f32, {BM}, "r");
  auto r_new = alloc_fragment(f32, {BM}, "r_new");
  for (const Buffer& tile : {Qs, Ms, As, Os}) annotate_layout(tile, make_swizzled_layout(tile));

  copy(Q(b, block(m, BM), h, range(0, D)), Qs);
  for (const Buffer& tile : {acc, total, r, r_new}) clear(tile);
  const PipelineOptions pipeline{
      .num_stages = schedule.num_stages != 0 ? schedule.num_stages : 1,
      .order = {-1, 0, -1, 1, -1, 2},
      .stage = {-1, 0, -1, 0, -1, 0},
      .group = {{0}, {1, 2}, {3}, {4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14}, {15}, {16}}};
  for (const Expr n : pipelined(ceildiv(S, BN), pipeline)) {
    copy(K(b, block(n, BN), h, range(0, D)), Ks);                                               // 0
    clear(A);                                                                                   // 1
    gemm(Qs, Ks, A, {.transpose_b = true, .policy = WarpPolicy::full_column});                  // 2
    copy(M(h, block(m, BM), block(n, BN)), Ms);                                                 // 3
    copy(Ms, Mr);                                                                               // 4
    for (auto [i, j] : parallel(BM, BN)) A(i, j) *= Mr(i, j);                                   // 5
    copy(A, As);                                                                                // 6
    copy(As, A1);                                                                               // 7
    reduce_abssum(A1, part, 1);                                                                 // 8
    for (const Expr i : parallel(BM)) total(i) += part(i);                                      // 9
    for (const Expr i : parallel(BM)) r_new(i) = max(total(i), 1);                              // 10
    for (auto [i, j] : parallel(BM, Dv)) acc(i, j) *= if_then_else(n > 0, r(i) / r_new(i), 1);  // 11
    copy(r_new, r);                                                                             // 12
    for (auto [i, j] : parallel(BM, BN)) A1(i, j) /= r_new(i);                                  // 13
    copy(A1, Ah);                                                                               // 14
    copy(V(b, block(n, BN), h, range(0, Dv)), Vs);                                              // 15
    gemm(Ah, Vs, acc, {.policy = WarpPolicy::full_column});                                     // 16
  }
  copy(acc, Os);
  copy(Os, O(b, block(m, BM), h, range(0, Dv)));
  return k.finish();
}

}  // namespace tl::kernels
