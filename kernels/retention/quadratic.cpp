// Retention from every score: A = (q k^T) * mask, and o = A v / max(1, row sum of |A|). The mask is a tensor,
// or a decay that the kernel computes.
#include "kernels/retention/quadratic.h"

#include <algorithm>
#include <numbers>

#include "kernels/host/parameters.h"
#include "kernels/retention/host/setup.h"

namespace tl::kernels {
namespace {

// A may lie above or below the range of f16, so each row is kept in a unit of its own, which starts large.
// Once the row's sum in that unit passes kLargestSum, the unit shrinks to bring it to kRestartSum, which
// leaves room to make that rare.
constexpr double kFirstUnit = 0x1p32;
constexpr double kLargestSum = 32768;
constexpr double kRestartSum = 256;

// Longer keys are multiplied in slabs, and wider values are shared among blocks.
constexpr int64_t kSlab = 128;
constexpr int64_t kWidestValue = 448;
// Of one warpgroup.
constexpr int64_t kWidestProduct = 256;

int64_t key_columns(const RetentionConfig& config) {
  return config.key_dim <= (has_little_shared_memory(config.arch) ? 256 : 512) ? padded(config.key_dim)
                                                                               : kSlab;
}

}  // namespace

int64_t value_columns(int64_t value_dim) {
  return padded(ceildiv(value_dim, ceildiv(value_dim, kWidestValue)));
}

ScoreRows::ScoreRows(const Buffer& Q, const Buffer& K, const Expr& b, const Expr& h, const Expr& m,
                     const RetentionConfig& config)
    : queries_(Q),
      keys_(K),
      b_(b),
      h_(h),
      m_(m),
      key_dim_(config.key_dim),
      q_(alloc_shared(config.dtype, {config.block_m, key_columns(config)}, "q_tile")),
      k_(alloc_shared(config.dtype, {config.block_n, q_.shape()[1]}, "k_tile")) {
  if (key_dim_ <= q_.shape()[1]) copy(Q(b, block(m, config.block_m), h, range(0, q_.shape()[1])), q_);
}

void ScoreRows::compute(const Expr& n, const Buffer& s) const {
  const int64_t depth = q_.shape()[1];
  if (key_dim_ <= depth) {
    copy(keys_(b_, block(n, k_.shape()[0]), h_, range(0, depth)), k_);
    return gemm(q_, k_, s, {.transpose_b = true, .clear = true});
  }
  clear(s);
  for (const Expr slab : serial(ceildiv(key_dim_, depth))) {
    copy(queries_(b_, block(m_, q_.shape()[0]), h_, block(slab, depth)), q_);
    copy(keys_(b_, block(n, k_.shape()[0]), h_, block(slab, depth)), k_);
    gemm(q_, k_, s, {.transpose_b = true});
  }
}

void retain(const RetainedRows& rows, const RetentionConfig& config) {
  const auto& [Q, K, V, O, b, h, m, columns, visible_keys, normalize, apply_mask] = rows;
  const auto& [dtype, D, value_dim, block_m, block_n, schedule, arch] = config;
  const int64_t Dv = *columns.size;

  const ScoreRows scores(Q, K, b, h, m, config);
  auto values = alloc_shared(dtype, {block_n, Dv}, "v_tile");
  // Wide values are split between warpgroups, and each needs all the weights of its rows.
  auto weights = Dv > kWidestProduct ? alloc_shared(dtype, {block_m, block_n}, "weights")
                                     : alloc_fragment(dtype, {block_m, block_n}, "weights");
  auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
  auto acc = alloc_fragment(f32, {block_m, Dv}, "acc");
  auto row_sum = alloc_fragment(f32, {block_m}, "row_sum");
  auto unit = alloc_fragment(f32, {block_m}, "unit");
  auto rescale = alloc_fragment(f32, {block_m}, "rescale");

  clear(acc);
  clear(row_sum);
  fill(unit, dtype == f16 ? kFirstUnit : 1);
  for (const Expr n : pipelined(ceildiv(visible_keys, block_n), {.num_stages = schedule.num_stages})) {
    scores.compute(n, s);
    apply_mask(s, n);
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
    copy(V(b, block(n, block_n), h, columns), values);
    gemm(weights, values, acc);
  }

  for (auto [i, j] : parallel(block_m, Dv))
    acc(i, j) *= 1 / (normalize ? max(row_sum(i), 1) * unit(i) : Expr(unit(i)));
  copy(acc, O(b, block(m, block_m), h, columns));
}

Program retention(const RetentionConfig& config) {
  const auto& [dtype, D, Dv, block_m, block_n, schedule, arch] = config;
  demand_valid("retention", config);
  const int64_t columns = value_columns(Dv);
  const int64_t parts = ceildiv(Dv, columns);

  Kernel k("retention");
  auto [B, S, H] = k.dims(Size{"B", 1}, Size{"S", 4096}, Size{"H", 32});
  auto Q = k.input("q", dtype, {B, S, H, D});
  auto K = k.input("k", dtype, {B, S, H, D});
  auto V = k.input("v", dtype, {B, S, H, Dv});
  auto M = k.input("mask", dtype, {H, S, S});
  auto O = k.output("o", dtype, {B, S, H, Dv});
  auto [m, part, b] = k.grid(ceildiv(S, block_m), H * parts, B, schedule.grid);
  const Expr h = part / parts;

  const auto apply_mask = [&](const Buffer& s, const Expr& n) {
    auto mask = alloc_shared(dtype, {block_m, block_n}, "mask_tile");
    auto factors = alloc_fragment(dtype, {block_m, block_n}, "factors");
    copy(M(h, block(m, block_m), block(n, block_n)), mask);
    // As a statement of its own, this does not wait for the scores.
    copy(mask, factors);
    for (auto [i, j] : parallel(block_m, block_n)) s(i, j) *= factors(i, j);
  };
  retain({Q, K, V, O, b, h, m, block(part % parts, columns), S, true, apply_mask}, config);
  return k.finish();
}

Program retention_parallel(const DecayConfig& config) {
  Kernel k("retention_parallel");
  const DecayArguments given(k, DecayForm::parallel, config);
  const int64_t columns = config.block_values != 0 ? config.block_values : value_columns(config.value_dim);
  const int64_t parts = ceildiv(config.value_dim, columns);
  const int64_t block_m = config.key_dim <= 256 && columns <= 256 ? 128 : 64;
  const int64_t block_n = config.block_tokens != 0 ? config.block_tokens : 64;

  // The longest rows start first.
  auto [from_end, part, b] =
      k.grid(ceildiv(given.S, block_m), given.H * parts, given.B, config.schedule.grid);
  const Expr m = max(ceildiv(given.S, block_m) - 1 - from_end, 0);
  const Expr h = part / parts;
  const Expr log2_decay = given.log_decay(h) * std::numbers::log2e;

  const auto apply_decay = [&](const Buffer& s, const Expr& n) {
    const Expr gap = m * block_m - n * block_n;
    for (auto [i, j] : parallel(block_m, block_n)) {
      const Expr age = cast(f32, gap + i) - j;
      s(i, j) = s(i, j) * given.scale * exp2(age * log2_decay);
    }
    for (auto [i, j] : parallel(block_m, block_n)) s(i, j) = if_then_else(j <= gap + i, s(i, j), 0);
  };
  retain({given.Q, given.K, given.V, given.O, b, h, m, block(part % parts, columns),
          min((m + 1) * block_m, given.S), config.normalize, apply_decay},
         {config.dtype, config.key_dim, config.value_dim, block_m, block_n, config.schedule, config.arch});
  return k.finish();
}

}  // namespace tl::kernels
