#include "kernels/attention/host/configuration.h"

#include <fmt/format.h>

#include <cfloat>
#include <cmath>

#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kLargestHeadDim = 576;
constexpr int64_t kLargestValueDim = 512;

bool is_float(DType dtype) { return dtype == f16 || dtype == bf16 || dtype == f32; }

void demand(bool holds, const std::string& message) {
  if (!holds) throw Error("attention: " + message);
}

bool is_plain(const AttentionConfig& config) {
  const auto& [options, arguments] = std::tie(config.options, config.arguments);
  return options.softcap == 0 && options.alibi == Alibi::none && !arguments.bias && !arguments.probs &&
         !has_dropout(config) && !has_padding(arguments) && !config.hooks.score && !config.hooks.mask;
}

// mma.sync takes its second factor from registers. Where it outruns shared memory, each warp needs 32 rows
// to use for what it loads, and a second block must run during this one's softmax.
bool wants_tall_warps(const AttentionConfig& config) {
  return (config.arch == "sm_80" || config.arch == "sm_100") && config.dtype != f32 && is_plain(config) &&
         std::max(config.head_dim, config.value_dim) <= 128 && config.block_m == 128 && config.block_n <= 64;
}

std::pair<int64_t, int64_t> default_tiles(const AttentionConfig& config) {
  const int64_t depth = tile_width(config.head_dim);
  const int64_t width = tile_width(config.value_dim);
  if (std::max(depth, width) > 256) {
    if (config.arch != "sm_90a" || config.dtype == f32) return {16, 16};
    return {64, config.arguments.latent || config.dtype == e4m3 ? 64 : 32};
  }
  if (config.few_rows && config.dtype != f32)
    return {64, config.kv_dtype.value_or(config.dtype) == e4m3 && std::max(depth, width) <= 128 ? 128 : 64};
  // A second loop over the keys, for `probs`, keeps q in shared memory beside both k and v.
  if (config.arguments.probs && depth + width > 320 && has_little_shared_memory(config.arch))
    return config.dtype == f32 ? std::pair(32, 16) : std::pair(64, 32);
  if (config.dtype == f32 && config.arch == "sm_90a" && std::max(depth, width) <= 128)
    return {128, std::max(depth, width) > 64 ? 32 : 64};
  if (config.dtype == f32) return {std::max(depth, width) > 128 ? 32 : 64, 32};
  if (config.arch != "sm_90a") return {128, 64};
  if (wants_small_blocks(config)) return {64, 64};
  // Four warpgroups hide more of the softmax, but have no registers for anything else.
  if (is_plain(config) && config.packed_heads == 0 && config.dtype != e4m3 && depth <= 64 && width <= 64)
    return {256, 64};
  // Three warpgroups share each tile of keys, which TMA is slow to load if its rows split sectors of 32
  // bytes.
  if (is_plain(config) && config.packed_heads == 0 && config.dtype != e4m3 && std::max(depth, width) <= 96 &&
      config.head_dim % 16 != 0)
    return {192, 64};
  // With 8-bit products the softmax takes longest, and a third warpgroup hides more of it.
  if (is_plain(config) && config.turn_values && !config.short_sequences && std::max(depth, width) <= 128)
    return {192, 96};
  return {128, (depth <= 192 && width <= 128) || config.dtype == e4m3 ? 128 : 64};
}

template <class Config>
void demand_operands(const char* program, const Config& config) {
  for (const auto& [name, value, most] : {std::tuple("head_dim", config.head_dim, kLargestHeadDim),
                                          std::tuple("value_dim", config.value_dim, kLargestValueDim)}) {
    if (value < 1 || value > most)
      throw Error(fmt::format("{}: {} must be from 1 to {}, not {}", program, name, most, value));
  }
  if (config.dtype == e4m3 ? !is_float(config.out_dtype)
                           : config.out_dtype != config.dtype && config.out_dtype != f32)
    throw Error(
        fmt::format("{}: out_dtype, the type of 'o', must be that of the inputs or f32, or any of f16, bf16 "
                    "and f32 for e4m3",
                    program));
  if (!(std::abs(config.options.scale.value_or(0)) <= FLT_MAX))
    throw Error(fmt::format("{}: scale must be a finite f32", program));
  demand_softcap(program, config.options.softcap);
}

}  // namespace

void demand_softcap(const char* program, double softcap) {
  if (softcap != 0 && !(softcap >= FLT_MIN && softcap <= FLT_MAX))
    throw Error(fmt::format("{}: softcap must be a positive f32, or 0 for none, not {}", program, softcap));
}

void demand_valid(const DecodeConfig& config) {
  demand_float("decode", config.dtype, true);
  demand_operands("decode", config);
  demand_positive(
      "decode", {{"page_size", config.page_size}, {"block_m", config.block_m}, {"block_n", config.block_n}});
}

void demand_valid(const AttentionConfig& config) {
  const auto& [options, arguments] = std::tie(config.options, config.arguments);
  if (config.dtype != e4m3) demand_float("attention", config.dtype, true);
  demand_operands("attention", config);
  const DType kv_dtype = config.kv_dtype.value_or(config.dtype);
  demand(kv_dtype == config.dtype || (kv_dtype == e4m3 && config.dtype != f32),
         "'k' and 'v' must have the type of 'q', or be e4m3 beside a 'q' of 16 bits");
  demand(config.dtype != e4m3 || !(has_dropout(config) || arguments.probs),
         "a 'q' of e4m3 allows no dropout and no 'probs'");
  demand(options.chunk >= 0 && options.splits >= 0 && arguments.page_size >= 0 && config.packed_heads >= 0,
         "chunk, splits, page_size and packed_heads must be positive, or 0 for none");
  demand(!arguments.latent || config.value_dim <= config.head_dim,
         "without 'v', value_dim must be at most head_dim");
  demand(!arguments.latent || !arguments.v_scale,
         "without 'v', the values have 'k_scale', and there is no 'v_scale'");
  demand(!is_packed(options.layout) ||
             (!arguments.latent && arguments.page_size == 0 && kv_dtype == config.dtype),
         "a packed layout has k and v like q: neither latent, nor in pages, nor of another type");
  demand(arguments.page_size == 0 || arguments.key_lengths, "'page_table' needs 'key_lengths'");
  demand(arguments.page_size == 0 || (can_pack_heads(config) && !arguments.key_mask),
         "'page_table' allows no dropout, 'keep', 'probs', 'key_mask' or hook `mask`");
  demand(config.packed_heads == 0 || can_pack_heads(config),
         "packed_heads allows no dropout, 'keep', 'probs' or hook `mask`");
  demand(options.window_left >= -1 && options.window_right >= -1,
         "window_left and window_right must be numbers of keys, or -1 for all");
  demand(!arguments.bias || is_float(*arguments.bias),
         "'bias' must be f16, bf16 or f32; a mask of keys goes in 'key_mask'");
  demand(!arguments.key_mask || !is_float(*arguments.key_mask),
         "'key_mask' must be bool or integer; numbers to add go in 'bias'");
  demand(options.dropout >= 0 && static_cast<float>(options.dropout) < 1,
         "dropout must be at least 0 and less than 1");

  demand(!is_packed(options.layout) || config.head_dim == config.value_dim,
         "a packed layout needs value_dim to equal head_dim");
  demand(!arguments.grouped_heads || (!is_packed(options.layout) && options.layout != HeadLayout::bsh),
         "grouped_heads needs the layout bsnh or bnsh");
  demand(config.block_m >= 0 && config.block_n >= 0,
         "block_m and block_n must be positive, or 0 for the default");
}

bool can_pack_heads(const AttentionConfig& config) {
  return !has_dropout(config) && !config.arguments.probs && !config.hooks.mask;
}

// Half of a causal tile on the diagonal is masked, and in a short sequence much of the work lies there. Three
// small blocks to a multiprocessor waste less of it than a large one.
bool wants_small_blocks(const AttentionConfig& config) {
  return config.arch == "sm_90a" && config.dtype != f32 && config.packed_heads == 0 && is_plain(config) &&
         config.short_sequences && config.options.causal != Causal::none &&
         std::max(config.head_dim, config.value_dim) <= (config.turn_values ? 128 : 64);
}

AttentionConfig completed(AttentionConfig config) {
  demand_valid(config);
  AttentionOptions& options = config.options;
  options.scale = options.scale.value_or(1 / std::sqrt(config.head_dim));
  options.any_scale |= static_cast<float>(*options.scale) <= 0;
  if (config.arguments.alibi_slopes && options.alibi == Alibi::none) options.alibi = Alibi::distance;
  config.turn_values &= config.dtype == e4m3 && config.packed_heads == 0 && config.arguments.page_size == 0 &&
                        !config.arguments.latent && config.block_n % 16 == 0;
  const auto [block_m, block_n] = default_tiles(config);
  if (config.block_m == 0) config.block_m = block_m;
  if (config.block_n == 0) config.block_n = block_n;
  if (config.arguments.page_size > 0) config.packed_heads = std::max<int64_t>(config.packed_heads, 1);
  GridOptions& grid = config.schedule.grid;
  // Two blocks on a multiprocessor keep memory busy while one of them computes or changes points.
  if (config.few_rows && config.block_m <= 64 && grid.blocks_per_sm == 0 && config.dtype != f32 &&
      std::max(config.head_dim, config.value_dim) <= 128)
    grid.blocks_per_sm = 2;
  // ptxas would run out of registers, and serialise the products.
  if (config.dtype == e4m3 && !config.turn_values && config.value_dim > 128 && config.block_n > 64 &&
      !grid.overlap)
    grid.overlap = false;
  // Two warpgroups leave the tensor cores idle so long that a turn at them is only a wait.
  if (config.turn_values && config.value_dim <= 128 && config.block_m == 128 && !grid.ping_pong)
    grid.ping_pong = false;
  config.packed_heads = std::min(config.packed_heads, config.block_m);
  if (wants_small_blocks(config) && config.block_m == 64 && config.block_n == 64 && grid.threads == 0 &&
      grid.blocks_per_sm == 0 && config.schedule.num_stages == 0)
    grid.blocks_per_sm = 3;
  if (wants_tall_warps(config) && grid.threads == 0) {
    grid.threads = 128;
    if (grid.blocks_per_sm == 0) grid.blocks_per_sm = 2;
  }
  return config;
}

// Rows of 64 bytes or more, where that wastes little, since narrower swizzles are a third slower.
int64_t tile_width(int64_t head_dim, DType dtype) {
  return head_dim <= 16 && dtype != e4m3 ? 16 : ceildiv(head_dim, 32) * 32;
}

}  // namespace tl::kernels
