// Attention in which each block of 128 queries sees only some blocks of 128 keys: the first counts[h, m] of
// those that blocks[h, m] lists. A query that sees no key gives 0.
#include <tl/dsl.h>

#include <cmath>
#include <numbers>

using namespace tl;

Program block_sparse_attention(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "q");
  const int64_t D = parameters.extent("head_dim", 128, "q", 3);
  const double scale = std::numbers::log2e / std::sqrt(D);
  const double power_of_two = std::exp2(std::round(std::log2(scale)));

  Kernel k("block_sparse_attention");
  auto [B, Sq, Sk, H, L] =
      k.dims(Size{"B", 4}, Size{"Sq", 4096}, Size{"Sk", 4096}, Size{"H", 16}, Size{"L", 8});
  auto Q = k.input("q", dtype, {B, Sq, H, D});
  auto K = k.input("k", dtype, {B, Sk, H, D});
  auto V = k.input("v", dtype, {B, Sk, H, D});
  auto Counts = k.input("counts", i32, {H, ceildiv(Sq, 128)});
  auto Blocks = k.input("blocks", i32, {H, ceildiv(Sq, 128), L});
  auto O = k.output("o", dtype, {B, Sq, H, D});
  auto [m, h, b] = k.grid(ceildiv(Sq, 128), H, B);

  auto q = alloc_shared(dtype, {128, D});
  auto keys = alloc_shared(dtype, {128, D});
  auto values = alloc_shared(dtype, {128, D});
  auto scores = alloc_fragment(f32, {128, 128});
  auto weights = alloc_fragment(dtype, {128, 128});
  auto acc = alloc_fragment(f32, {128, D});
  auto peak = alloc_fragment(f32, {128});
  auto factor = alloc_fragment(f32, {128});
  auto sum = alloc_fragment(f32, {128});

  copy(Q(b, block(m, 128), h, all), q);
  clear(acc);
  clear(sum);
  fill(peak, -1e30);
  for (const Expr step : pipelined(min(Counts(h, m), L))) {
    const Expr n = Blocks(h, m, step);
    copy(K(b, block(n, 128), h, all), keys);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(128, 128))
      scores(i, j) = if_then_else(n >= 0 && cast(i64, n) * 128 + j < Sk, scores(i, j), -infinity);
    copy(peak, factor);
    reduce_max(scores, peak, 1, {.clear = false});
    for (const Expr i : parallel(128)) {
      factor(i) = exp2((factor(i) - peak(i)) * scale);
      sum(i) *= factor(i);
    }
    for (auto [i, j] : parallel(128, 128)) {
      // The fma leaves the rounding of peak * slope in the exponent, so a huge peak needs an exact product.
      const Expr slope = if_then_else(abs(peak(i)) < 0x1p27, scale, power_of_two);
      scores(i, j) = exp2(fma(scores(i, j), slope, -peak(i) * slope));
    }
    reduce_sum(scores, sum, 1, {.clear = false});
    copy(scores, weights);
    for (auto [i, j] : parallel(128, D)) acc(i, j) *= factor(i);
    copy(V(b, block(n, 128), h, all), values);
    gemm(weights, values, acc);
  }
  for (auto [i, j] : parallel(128, D)) acc(i, j) *= if_then_else(sum(i) == 0, 0, 1 / sum(i));
  copy(acc, O(b, block(m, 128), h, all));
  return k.finish();
}
TL_PROGRAM(block_sparse_attention, "attention over listed blocks of keys", block_sparse_attention);
