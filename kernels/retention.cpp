// Retention with an explicit mask: A = (q k^T) * mask, and o = A v / max(1, row sum of |A|).
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

// A may exceed f16, so each row is kept in a unit of its own. Once the row's sum in that unit passes
// kLargestSum, the unit shrinks to bring it to kRestartSum, which leaves room to make that rare.
constexpr double kLargestSum = 32768;
constexpr double kRestartSum = 256;

}  // namespace

Program retention(const RetentionConfig& config) {
  const auto& [dtype, D, Dv, block_m, block_n, schedule] = config;
  demand_valid("retention", config);

  Kernel k("retention");
  auto [B, S, H] = k.dims(Size{"B", 1}, Size{"S", 4096}, Size{"H", 32});
  auto Q = k.input("q", dtype, {B, S, H, D});
  auto K = k.input("k", dtype, {B, S, H, D});
  auto V = k.input("v", dtype, {B, S, H, Dv});
  auto M = k.input("mask", dtype, {H, S, S});
  auto O = k.output("o", dtype, {B, S, H, Dv});
  auto [m, h, b] = k.grid(ceildiv(S, block_m), H, B, schedule.grid);

  auto q = alloc_shared(dtype, {block_m, D}, "q_tile");
  auto keys = alloc_shared(dtype, {block_n, D}, "k_tile");
  auto values = alloc_shared(dtype, {block_n, Dv}, "v_tile");
  auto mask = alloc_shared(dtype, {block_m, block_n}, "mask_tile");
  auto weights = alloc_fragment(dtype, {block_m, block_n}, "weights");
  auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
  auto acc = alloc_fragment(f32, {block_m, Dv}, "acc");
  auto row_sum = alloc_fragment(f32, {block_m}, "row_sum");
  auto unit = alloc_fragment(f32, {block_m}, "unit");
  auto rescale = alloc_fragment(f32, {block_m}, "rescale");

  copy(Q(b, block(m, block_m), h, all), q);
  clear(acc);
  clear(row_sum);
  fill(unit, 1);
  for (const Expr n : pipelined(ceildiv(S, block_n), {.num_stages = schedule.num_stages})) {
    copy(K(b, block(n, block_n), h, all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    copy(M(h, block(m, block_m), block(n, block_n)), mask);
    for (auto [i, j] : parallel(block_m, block_n)) s(i, j) *= mask(i, j);
    reduce_abssum(s, row_sum, 1, {.clear = false});
    fill(rescale, 1);
    for (const Expr i : parallel(block_m)) {
      const Expr sum = row_sum(i) * unit(i);
      when(sum > kLargestSum, [&] {
        rescale(i) = kRestartSum / sum;
        unit(i) *= rescale(i);
      });
    }
    for (auto [i, j] : parallel(block_m, block_n)) weights(i, j) = s(i, j) * unit(i);
    for (auto [i, j] : parallel(block_m, Dv)) acc(i, j) *= rescale(i);
    copy(V(b, block(n, block_n), h, all), values);
    gemm(weights, values, acc);
  }

  for (auto [i, j] : parallel(block_m, Dv)) acc(i, j) *= 1 / (max(row_sum(i), 1) * unit(i));
  copy(acc, O(b, block(m, block_m), h, all));
  return k.finish();
}

namespace {

Program from_parameters(Parameters& parameters) {
  parameters.candidates("block_m", {64, 128});
  parameters.candidates("block_n", {32, 64, 128});
  parameters.candidates("cluster", {1, 2, 4});
  parameters.candidates("overlap", {true, false});
  return retention(read_retention(parameters));
}

TL_PROGRAM(retention, "retention with an explicit mask, normalised by row", from_parameters);

}  // namespace
}  // namespace tl::kernels
