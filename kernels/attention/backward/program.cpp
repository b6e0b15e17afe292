// Attention's backward pass as a whole: its tiles, its launches, its name in `tlc`, and one call.
#include "kernels/attention/backward/problem.h"
#include "kernels/attention/configuration.h"
#include "kernels/attention/entry.h"
#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

void demand(bool holds, const std::string& message) {
  if (!holds) throw Error("attention_backward: " + message);
}

bool has_spare_registers(const AttentionConfig& config) {
  return config.arch == "sm_90a" && config.dtype != f32 && config.options.softcap == 0 &&
         !config.arguments.bias && !config.hooks.score && !has_dropout(config) && !config.hooks.mask;
}

void choose_tiles(AttentionBackwardConfig& config) {
  AttentionConfig& forward = config.attention;
  const auto fill_in = [&](int64_t block_m, int64_t block_n, int64_t block_keys, int64_t step_queries) {
    if (forward.block_m == 0) forward.block_m = block_m;
    if (forward.block_n == 0) forward.block_n = block_n;
    if (config.block_keys == 0) config.block_keys = block_keys;
    if (config.step_queries == 0) config.step_queries = step_queries;
  };
  const int64_t widest = std::max(tile_width(forward.head_dim), tile_width(forward.value_dim));
  const bool has_slopes = forward.options.softcap > 0 || forward.hooks.score;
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
  if (config.deterministic) return fill_in(192, 64, 128, 96);
  fill_in(128, 64, 128, 128);
}

// Where measurements differ from what the compiler would choose.
void choose_schedules(AttentionBackwardConfig& config) {
  const AttentionConfig& forward = config.attention;
  const bool is_narrow = std::max(forward.head_dim, forward.value_dim) <= 64;
  if (adds_up_d_q(config)) {
    // A persistent block needs more registers, which wide heads leave only in the plainest form.
    std::optional<Persistence>& persistence = config.schedule.grid.persistence;
    const bool is_plain =
        !forward.arguments.grouped_heads && !has_padding(forward.arguments) && has_spare_registers(forward);
    if (!is_narrow && !is_plain && !persistence) persistence = Persistence::off;
    return;
  }
  for (GridOptions* grid : {&config.schedule.grid, &config.attention.schedule.grid}) {
    if (is_narrow && has_spare_registers(forward) && !grid->register_operands) grid->register_operands = true;
    if (!is_narrow && !grid->ping_pong) grid->ping_pong = false;
  }
}

Program from_parameters(Parameters& parameters) {
  AttentionBackwardConfig config{.attention = read_attention(parameters)};
  config.attention.arch = parameters.arch();
  config.gradient_dtype = parameters.dtype("gradient_dtype", config.attention.dtype,
                                           is_packed(config.attention.options.layout) ? "d_qkv" : "d_q");
  config.d_lse = parameters.flag("d_lse", parameters.has("d_lse"));
  config.d_bias = parameters.flag("d_bias", parameters.wants("d_bias"));
  config.d_sinks = parameters.flag("d_sinks", parameters.wants("d_sinks"));
  config.deterministic = parameters.flag("deterministic", false);
  choose_tiles(config);
  config.attention.block_m = parameters.integer("block_m", config.attention.block_m);
  config.attention.block_n = parameters.integer("block_n", config.attention.block_n);
  config.block_keys = parameters.integer("block_keys", config.block_keys);
  config.step_queries = parameters.integer("step_queries", config.step_queries);
  config.schedule = config.attention.schedule = read_schedule(parameters);
  parameters.candidates("step_queries", {64, 128});
  parameters.candidates("num_stages", {0, 2, 3});
  parameters.candidates("ping_pong", {true, false});
  return attention_backward(config);
}

TL_PROGRAM(attention_backward, "the gradients of attention in all its forms", from_parameters);

void call(Arguments tensors, const AttentionGradients& gradients, const AttentionOptions& options,
          AttentionTensors more, const Where& where) {
  more.probs.reset();
  launch_attention("attention_backward",
                   ArgumentList(tensors, {{"d_k", gradients.d_k},
                                          {"d_v", gradients.d_v},
                                          {"d_lse", gradients.d_lse},
                                          {"d_bias", gradients.d_bias},
                                          {"d_sinks", gradients.d_sinks}}),
                   options, more, where, {{"deterministic", gradients.deterministic}});
}

}  // namespace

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
  demand(!forward.hooks.score || forward.hooks.score_slope,
         "the hook `score` needs its derivative, `score_slope`");
  demand_positive("attention_backward",
                  {{"block_keys", config.block_keys}, {"step_queries", config.step_queries}});
  demand(forward.block_m % config.step_queries == 0, "step_queries must divide block_m");
  return config;
}

Program attention_backward(const AttentionBackwardConfig& config) {
  Kernel k("attention_backward");
  const BackwardProblem problem(k, completed(config));
  find_terms(k, problem);
  if (!problem.d_q_sums) walk_keys(k, problem);
  walk_queries(k, problem);
  if (problem.d_q_sums) round_d_q(k, problem);
  if (config.d_bias) sum_for_bias(k, problem);
  if (config.attention.arguments.sinks) sum_for_sinks(k, problem);
  return k.finish();
}

void attention_backward(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                        const AttentionGradients& gradients, const AttentionOptions& options,
                        const AttentionTensors& more, const Where& where) {
  demand(!is_packed(options.layout), "a packed layout has one input; call attention_packed_backward");
  call({{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"d_o", gradients.d_o}, {"d_q", gradients.d_q}}, gradients,
       options, more, where);
}

void attention_packed_backward(const TensorView& qkv, const TensorView& o,
                               const AttentionGradients& gradients, const AttentionOptions& options,
                               const AttentionTensors& more, const Where& where) {
  demand(is_packed(options.layout), "the layout of 'qkv' must be bsn3h or bs3nh");
  call({{"qkv", qkv}, {"o", o}, {"d_o", gradients.d_o}, {"d_qkv", gradients.d_q}}, gradients, options, more,
       where);
}

}  // namespace tl::kernels
