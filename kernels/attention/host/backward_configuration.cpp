// Checks a configuration of attention's backward pass, and chooses its tiles and schedules.
#include "kernels/attention/backward/problem.h"
#include "kernels/attention/host/configuration.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

void demand(bool holds, const std::string& message) {
  if (!holds) throw Error("attention_backward: " + message);
}

bool has_plain_scores(const AttentionConfig& config) {
  return config.options.softcap == 0 && !config.arguments.bias && !config.arguments.keep &&
         !config.hooks.score && !config.hooks.mask;
}

bool has_spare_registers(const AttentionConfig& config) {
  return config.arch == "sm_90a" && config.dtype != f32 && has_plain_scores(config) && !has_dropout(config);
}

// Where measurements differ from what the compiler would choose.
void choose_schedules(AttentionBackwardConfig& config) {
  const AttentionConfig& forward = config.attention;
  const bool is_narrow = std::max(forward.head_dim, forward.value_dim) <= 64;
  // A warpgroup for each 64 keys keeps whole rows of scores, so no factor goes through shared memory.
  if (config.schedule.grid.threads == 0 && forward.dtype != f32 && config.block_keys % 64 == 0)
    config.schedule.grid.threads = static_cast<int>(2 * config.block_keys);
  if (adds_up_d_q(config) || may_store_d_q(config)) {
    // A persistent block needs more registers, which wide heads leave only in the plainest form.
    std::optional<Persistence>& persistence = config.schedule.grid.persistence;
    const bool is_plain = !forward.arguments.grouped_heads && !has_padding(forward.arguments) &&
                          forward.dtype != f32 && has_plain_scores(forward);
    if (!is_narrow && !is_plain && !persistence) persistence = Persistence::off;
    return;
  }
  for (GridOptions* grid : {&config.schedule.grid, &config.attention.schedule.grid}) {
    if (is_narrow && has_spare_registers(forward) && !grid->register_operands) grid->register_operands = true;
    if (!is_narrow && !grid->ping_pong) grid->ping_pong = false;
  }
}

}  // namespace

void choose_tiles(AttentionBackwardConfig& config) {
  AttentionConfig& forward = config.attention;
  const auto fill_in = [&](int64_t block_m, int64_t block_n, int64_t block_keys, int64_t step_queries) {
    if (forward.block_m == 0) forward.block_m = block_m;
    if (forward.block_n == 0) forward.block_n = block_n;
    if (config.block_keys == 0) config.block_keys = block_keys;
    if (config.step_queries == 0) config.step_queries = step_queries;
  };
  const int64_t widest = std::max(tile_width(forward.head_dim), tile_width(forward.value_dim));
  const bool has_slopes = forward.options.softcap > 0 || has_sloped_hook(forward.hooks);
  if (forward.dtype == f32 && forward.arch == "sm_90a" && widest <= 128)
    return fill_in(128, widest > 64 ? 32 : 64, 128, widest > 64 ? 32 : 64);
  if (forward.dtype == f32) {
    const int64_t side = widest > 160 && has_little_shared_memory(forward.arch) ? 16 : 32;
    return fill_in(side, side, side, side);
  }
  // Other targets have as little as 99 KiB of shared memory.
  if (forward.arch != "sm_90a" && widest > 128) return fill_in(64, 32, 64, 32);
  if (widest > 128 || (has_slopes && widest > 64)) {
    // d_k and d_v of wide heads are found apart, which leaves room for a longer step.
    const bool has_room = has_spare_registers(forward) && !has_narrow_heads(forward);
    return fill_in(128, widest > 192 ? 32 : 64, 128, has_room ? 64 : 32);
  }
  if (!has_spare_registers(forward)) return fill_in(128, 64, 128, 64);
  if (widest > 64) return fill_in(128, 128, 128, 64);
  if (config.deterministic && !config.few_keys) return fill_in(192, 64, 128, 96);
  fill_in(128, 64, 128, 128);
}

AttentionBackwardConfig completed(AttentionBackwardConfig config) {
  constexpr int64_t kLargestHeadDim = 256;
  const AttentionArguments& has = config.attention.arguments;
  demand(config.attention.dtype != e4m3 && config.attention.kv_dtype != e4m3 && !has.q_scale &&
             !has.k_scale && !has.v_scale,
         "it takes no e4m3 and no scales");
  demand(has.page_size == 0 && !has.latent, "it takes no 'page_table', and needs 'v'");
  demand(std::max(config.attention.head_dim, config.attention.value_dim) <= kLargestHeadDim,
         "head_dim and value_dim must be from 1 to 256");
  config.attention.packed_heads = 0;
  config.attention.few_rows = false;
  config.few_keys &= has_narrow_heads(config.attention) && config.d_tensors.empty();
  choose_tiles(config);
  choose_schedules(config);
  // The forward pass would give its warps more rows than leave room for two products.
  const Schedule schedule = config.attention.schedule;
  config.attention = completed(config.attention);
  config.attention.schedule = schedule;
  AttentionConfig& forward = config.attention;
  forward.arguments.probs = false;
  demand(forward.arguments.lse, "it needs the 'lse' that attention gave");
  demand(config.gradient_dtype == forward.dtype || config.gradient_dtype == f32,
         "gradient_dtype, the type of the gradients, must be that of the inputs or f32");
  demand(!config.d_bias || forward.arguments.bias, "'d_bias' needs a 'bias'");
  demand(!config.d_sinks || forward.arguments.sinks, "'d_sinks' needs 'sinks'");
  demand(config.d_tensors.empty() || forward.hooks.score, "d_tensors needs the hook `score`");
  demand(config.d_tensors.empty() || !config.deterministic,
         "the gradients of a hook's tensors are added up by atomics, and cannot be deterministic");
  demand_positive("attention_backward",
                  {{"block_keys", config.block_keys}, {"step_queries", config.step_queries}});
  demand(forward.block_m % config.step_queries == 0, "step_queries must divide block_m");
  return config;
}

}  // namespace tl::kernels
