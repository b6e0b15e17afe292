// Split-KV decoding. The heads that share a key head are the rows of one tile, each block attends to a part
// of one sequence's keys, and a second launch merges the parts.
#include <cmath>

#include "kernels/attention/cache.h"
#include "kernels/attention/configuration.h"
#include "kernels/attention/scoring.h"
#include "kernels/merge/merge_states.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kEnoughPoints = 528;  // twice the blocks that an H100 holds
constexpr int64_t kLeastKeys = 512;     // for which another split is worth its start and its merge

// Two blocks on a multiprocessor keep memory busy while one of them computes or changes points.
GridOptions grid_for(const DecodeConfig& config) {
  GridOptions options = config.schedule.grid;
  if (options.blocks_per_sm == 0 && config.dtype != f32 && std::max(config.head_dim, config.value_dim) <= 128)
    options.blocks_per_sm = 2;
  return options;
}

}  // namespace

Program decode(const DecodeConfig& config) {
  demand_valid(config);
  const auto& [options, block_m, block_n] = std::tie(config.options, config.block_m, config.block_n);
  const int64_t depth = tile_width(config.head_dim);
  const int64_t width = tile_width(config.value_dim);

  Kernel k("decode");
  auto [B, H, Hk] = k.dims(Size{"B", 32}, Size{"H", 32}, Size{"Hk", 8});
  auto Q = k.input("q", config.dtype, {B, H, config.head_dim});
  const Cache cache(k, config, B, Hk);
  auto slopes = config.alibi_slopes ? std::optional(k.input("alibi_slopes", f32, {H})) : std::nullopt;
  auto O = k.output("o", config.out_dtype, {B, H, config.value_dim});
  auto L = config.lse ? std::optional(k.output("lse", f32, {B, H})) : std::nullopt;
  const Expr scale = k.scalar("scale", f32, options.scale.value_or(1 / std::sqrt(config.head_dim)));
  const Expr window = k.scalar("window_left", i32, options.window_left);
  const Expr asked = k.scalar("splits", i32, options.splits);
  const Expr group = H / max(Hk, 1);
  k.require(H == group * Hk, "the heads of 'k_cache' and 'v_cache' must divide those of 'q'");
  k.require(window >= -1, "window_left must be a number of keys, or -1 for all");
  k.require(asked >= 0, "splits must be positive, or 0 for the default");
  const Expr parts = ceildiv(group, block_m);
  const Expr wanted = min(kEnoughPoints / max(B * Hk * parts, 1), ceildiv(cache.capacity(), kLeastKeys));
  const Expr splits = max(min(if_then_else(asked > 0, asked, wanted), cache.capacity()), 1);
  auto Os = k.workspace("o_parts", f32, {B, splits, H, config.value_dim});
  auto Ls = k.workspace("lse_parts", f32, {B, splits, H});

  auto [part, key_head, split, b] = k.grid(parts, Hk, splits, B, grid_for(config));
  const Expr length = cache.length(b);
  const Expr oldest = if_then_else(window < 0, 0, max(length - 1 - window, 0));
  const Expr span = ceildiv(max(length - oldest, 0), splits * block_n) * block_n;
  const Expr first = min(oldest + split * span, length);
  const Expr end = min(first + span, length);
  const Expr first_head = key_head * group + part * block_m;

  auto q = alloc_shared(config.dtype, {block_m, depth}, "q_tile");
  auto keys = alloc_shared(config.dtype, {block_n, depth}, "k_tile");
  auto values = alloc_shared(config.dtype, {block_n, width}, "v_tile");
  auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
  auto p = alloc_fragment(config.dtype, {block_m, block_n}, "weights");
  auto acc = alloc_fragment(f32, {block_m, width}, "acc");

  copy(Q(b, range(first_head, block_m), range(0, depth)), q);
  clear(acc);
  const OnlineSoftmax softmax(block_m);
  for (const Expr n : pipelined(ceildiv(end - first, block_n), {.num_stages = config.schedule.num_stages})) {
    const Expr first_key = first + n * block_n;
    cache.load_keys(b, key_head, first_key, end, keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(block_m, block_n)) {
      Var score =
          options.softcap > 0 ? soft_cap(s(i, j), scale, options.softcap, config.dtype) : s(i, j) * scale;
      if (slopes) score -= (*slopes)(first_head + i) * cast(f32, length - 1 - first_key - j);
      s(i, j) = if_then_else(first_key + j < end, score, -infinity);
    }
    softmax.weigh(s);
    copy(s, p);
    softmax.rescale(acc);
    cache.load_values(b, key_head, first_key, end, values);
    gemm(p, values, acc);
  }
  softmax.normalize(acc);

  // The other rows hold the heads of other groups, so they go nowhere.
  const auto head_of = [&](const Expr& i) {
    return if_then_else(part * block_m + i < group, first_head + i, -1);
  };
  for (auto [i, d] : parallel(block_m, width)) Os(b, split, head_of(i), d) = acc(i, d);
  for (const Expr i : parallel(block_m)) Ls(b, split, head_of(i)) = in_base(softmax.log_sum(i), options.base);
  when(first_head == 0, [&] { cache.check_pages(b, first, end); });

  // There are few rows, or else few splits.
  const MergeTile tile = merge_tile(f32, 1, kEnoughPoints, 1, config.value_dim);
  launch_merge(k, options.base, {{B, splits, H}, Os, Ls, O, L}, tile);
  return k.finish();
}

}  // namespace tl::kernels
