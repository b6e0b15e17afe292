// Attention with an online softmax: o = softmax(scale q k^T) v, and the log of each row's sum.
#include <cmath>
#include <numbers>

#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kCachedBytes = int64_t{16} << 20;
// Any offset gives the same softmax, so a row keeps its maximum until a weight would pass 2^kHeadroom.
constexpr double kHeadroom = 8;

// The factor f for the weights exp2(score * f - top * f) of a row. Past 2^27, the rounding of top * f
// alone could push a weight out of f16, so f is cut to a power of two, which makes the product exact.
// Scores that large are too coarse for the difference to show.
Expr row_factor(const Expr& factor, const Expr& top) {
  const Expr power_of_two = bitcast(f32, bitcast(i32, factor) & 0x7f800000);
  return if_then_else(abs(top * factor) < 0x1p27, factor, power_of_two);
}

// Heads run one after another. Under a mask they run in bands whose keys and values fit L2 together, so
// that the longest rows of a whole band start first.
GridOptions with_head_bands(const AttentionConfig& config, const Expr& keys) {
  GridOptions options = config.schedule.grid;
  const Expr heads =
      config.causal == Causal::none ? Expr(1) : kCachedBytes / (4 * config.head_dim * max(keys, 1));
  if (!options.group) options.group.emplace(heads);
  return options;
}

}  // namespace

Program attention(const AttentionConfig& config) {
  const auto& [dtype, D, causal, default_scale, any_scale, block_m, block_n, schedule] = config;
  demand_float("attention", dtype, false);
  demand_positive("attention", {{"head_dim", D}, {"block_m", block_m}, {"block_n", block_n}});

  Kernel k("attention");
  auto [B, Sq, Sk, H] = k.dims(Size{"B", 4}, Size{"Sq", 4096}, Size{"Sk", 4096}, Size{"H", 16});
  auto Q = k.input("q", dtype, {B, Sq, H, D});
  auto K = k.input("k", dtype, {B, Sk, H, D});
  auto V = k.input("v", dtype, {B, Sk, H, D});
  auto O = k.output("o", dtype, {B, Sq, H, D});
  auto L = k.output("lse", f32, {B, H, Sq});
  const Expr scale = k.scalar("scale", f32, default_scale.value_or(1 / std::sqrt(D)));
  // A positive scale keeps the order of the scores, so it can wait until they are exponentiated.
  if (!any_scale) k.require(bitcast(i32, scale) > 0, "scale must be positive unless any_scale is set");
  const Expr late_scale = any_scale ? Expr(1.0) : scale;
  const Expr factor = late_scale * std::numbers::log2e;
  auto [head, from_end] = k.grid(B * H, ceildiv(Sq, block_m), with_head_bands(config, Sk));
  const Expr b = head / H;
  const Expr h = head % H;
  const Expr m = ceildiv(Sq, block_m) - 1 - from_end;

  auto q = alloc_shared(dtype, {block_m, D}, "q_tile");
  auto keys = alloc_shared(dtype, {block_n, D}, "k_tile");
  auto values = alloc_shared(dtype, {block_n, D}, "v_tile");
  auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
  auto p = alloc_fragment(dtype, {block_m, block_n}, "weights");
  auto acc = alloc_fragment(f32, {block_m, D}, "acc");
  auto row_max = alloc_fragment(f32, {block_m}, "row_max");
  auto block_max = alloc_fragment(f32, {block_m}, "block_max");
  auto row_sum = alloc_fragment(f32, {block_m}, "row_sum");
  auto slope = alloc_fragment(f32, {block_m}, "slope");
  auto shift = alloc_fragment(f32, {block_m}, "shift");
  auto rescale = alloc_fragment(f32, {block_m}, "rescale");

  copy(Q(b, block(m, block_m), h, all), q);
  clear(acc);
  clear(row_sum);
  fill(row_max, -infinity);
  fill(slope, 1);
  clear(shift);
  const Expr diagonal = m * block_m + (causal == Causal::bottom_right ? Sk - Sq : Expr(0));
  const Expr end = causal == Causal::none ? Sk : clamp(diagonal + block_m, 0, Sk);
  for (const Expr n : pipelined(ceildiv(end, block_n), {.num_stages = schedule.num_stages})) {
    copy(K(b, block(n, block_n), h, all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    if (any_scale)
      for (auto [i, j] : parallel(block_m, block_n)) s(i, j) *= scale;
    for (auto [i, j] : parallel(block_m, block_n)) {
      const Expr key = n * block_n + j;
      const Expr visible = causal == Causal::none ? key < Sk : key < Sk && key <= diagonal + i;
      s(i, j) = if_then_else(visible, s(i, j), -infinity);
    }
    reduce_max(s, block_max, 1);
    fill(rescale, 1);
    for (const Expr i : parallel(block_m)) {
      const Expr growth = (block_max(i) - row_max(i)) * factor;
      when(growth > kHeadroom, [&] {
        rescale(i) = exp2(-growth);
        row_sum(i) *= rescale(i);
        row_max(i) = block_max(i);
        slope(i) = row_factor(factor, row_max(i));
        shift(i) = -row_max(i) * slope(i);
      });
    }
    for (auto [i, j] : parallel(block_m, block_n)) s(i, j) = exp2(fma(s(i, j), slope(i), shift(i)));
    reduce_sum(s, row_sum, 1, {.clear = false});
    copy(s, p);
    for (auto [i, j] : parallel(block_m, D)) acc(i, j) *= rescale(i);
    copy(V(b, block(n, block_n), h, all), values);
    gemm(p, values, acc);
  }

  for (const Expr i : parallel(block_m)) rescale(i) = if_then_else(row_sum(i) == 0, 0, 1 / row_sum(i));
  for (auto [i, j] : parallel(block_m, D)) acc(i, j) *= rescale(i);
  copy(acc, O(b, block(m, block_m), h, all));
  for (const Expr i : parallel(block_m)) L(b, h, m * block_m + i) = row_max(i) * late_scale + log(row_sum(i));
  return k.finish();
}

namespace {

Causal read_causal(Parameters& parameters) {
  const std::string name = parameters.choice("causal", {"none", "top_left", "bottom_right"}, "none");
  if (name == "none") return Causal::none;
  return name == "top_left" ? Causal::top_left : Causal::bottom_right;
}

Program from_parameters(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "q");
  const int64_t head_dim = parameters.extent("head_dim", 128, "q", 3);
  AttentionConfig config{.dtype = dtype,
                         .head_dim = head_dim,
                         .causal = read_causal(parameters),
                         .scale = parameters.real("scale", 1 / std::sqrt(head_dim))};
  config.any_scale = parameters.flag("any_scale", config.any_scale);
  config.block_m = parameters.integer("block_m", config.block_m);
  config.block_n = parameters.integer("block_n", config.block_n);
  config.schedule = read_schedule(parameters);
  parameters.candidates("block_m", {128, 192, 256});
  parameters.candidates("block_n", {64, 80, 96, 128, 176});
  parameters.candidates("overlap", {true, false});
  parameters.candidates("ping_pong", {true, false});
  return attention(config);
}

TL_PROGRAM(attention, "softmax attention, causal or not, with the log-sum-exp of each row", from_parameters);

}  // namespace
}  // namespace tl::kernels
