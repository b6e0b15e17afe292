#include "kernels/retention/host/setup.h"

#include <algorithm>
#include <cmath>

#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"
#include "kernels/linear/host/configuration.h"

namespace tl::kernels {
namespace {

// Gives the size B, which is the first argument.
Expr checked_batch(Kernel& k, DecayForm form, const DecayConfig& config) {
  constexpr std::array kNames = {"retention_parallel", "retention_chunkwise", "retention_recurrent"};
  demand_valid(kNames.at(static_cast<size_t>(form)), form, config);
  return k.dims(Size{"B", 4});
}

LinearAttentionConfig as_linear_attention(const DecayConfig& config) {
  return {.dtype = config.dtype,
          .key_dim = config.key_dim,
          .value_dim = config.value_dim,
          .gating = Gating::head,
          .block_values = config.block_values,
          .schedule = config.schedule,
          .arch = config.arch};
}

}  // namespace

int64_t padded(int64_t extent) {
  return extent <= 64 ? std::max<int64_t>(power_of_two_for(extent, 64), 16)
                      : round_up(extent, extent <= 128 ? 32 : 64);
}

void demand_valid(const char* program, const RetentionConfig& config) {
  demand_float(program, config.dtype, false);
  demand_positive(program, {{"key_dim", config.key_dim},
                            {"value_dim", config.value_dim},
                            {"block_m", config.block_m},
                            {"block_n", config.block_n}});
}

void demand_valid(const char* program, DecayForm form, const DecayConfig& config) {
  demand_float(program, config.dtype, form == DecayForm::recurrent);
  demand_positive(program, {{"key_dim", config.key_dim}, {"value_dim", config.value_dim}});
  if (config.block_tokens != 0) demand_positive(program, {{"block_tokens", config.block_tokens}});
  if (config.block_values != 0) demand_positive(program, {{"block_values", config.block_values}});
  demand_supported(program, form, config);
}

void demand_heads(const char* program, const TensorView& q, const TensorView& v) {
  demand_rank(program, "q", q, 4);
  demand_rank(program, "v", v, 4);
}

void demand_supported(const char* program, DecayForm form, const DecayConfig& config) {
  if (form != DecayForm::parallel && config.normalize)
    throw Error(std::string(program) +
                ": normalize needs every score of a row, which only retention_parallel has");
  if (form == DecayForm::parallel && (config.state_in || config.state_out))
    throw Error("retention_parallel: it takes no state and gives no new_state; retention_chunkwise does");
}

RetentionConfig read_retention(Parameters& parameters, RetentionConfig config) {
  config.dtype = parameters.dtype("dtype", config.dtype, "q");
  config.key_dim = parameters.extent("key_dim", config.key_dim, "q", 3);
  config.value_dim = parameters.extent("value_dim", config.value_dim, "v", 3);
  config.block_m = parameters.integer("block_m", config.block_m);
  config.block_n = parameters.integer("block_n", config.block_n);
  config.schedule = read_schedule(parameters);
  config.arch = parameters.arch();
  return config;
}

// Tokens of a chunk and columns of a block: 64 each, or less if q, k and the state would not fit.
LinearTiles chunkwise_tiles(const DecayConfig& config) {
  constexpr int64_t kOtherBytes = 10 << 10;
  if (config.key_dim > kLongestChunkKey)
    throw Error("retention_chunkwise: key_dim is over 512; the parallel form takes it");
  int64_t chunk = kChunk;
  int64_t columns = kChunk;
  while (2 * (2 * chunk + columns) * padded(config.key_dim) + kOtherBytes > max_shared_bytes(config.arch))
    (chunk < columns ? columns : chunk) /= 2;
  LinearTiles tiles = {as_linear_attention(config), config.block_tokens != 0 ? config.block_tokens : chunk};
  if (config.block_values == 0) tiles.config.block_values = columns;
  return tiles;
}

LinearTiles recurrent_tiles(const DecayConfig& config) {
  return {completed_recurrent("retention_recurrent", as_linear_attention(config)),
          config.block_tokens != 0 ? config.block_tokens : power_of_two_for(8, 2048 / config.key_dim)};
}

DecayArguments::DecayArguments(Kernel& k, DecayForm form, const DecayConfig& config)
    : B(checked_batch(k, form, config)),
      S(k.dims(Size{"S", form == DecayForm::recurrent ? 16 : 8192})),
      H(k.dims(Size{"H", 16})),
      Q(k.input("q", config.dtype, {B, S, H, config.key_dim})),
      K(k.input("k", config.dtype, {B, S, H, config.key_dim})),
      V(k.input("v", config.dtype, {B, S, H, config.value_dim})),
      LogDecay(config.given_decay ? std::optional(k.input("log_decay", f32, {H})) : std::nullopt),
      State(config.state_in ? std::optional(k.input("state", f32, {B, H, config.key_dim, config.value_dim}))
                            : std::nullopt),
      O(k.output("o", config.dtype, {B, S, H, config.value_dim})),
      NewState(config.state_out
                   ? std::optional(k.output("new_state", f32, {B, H, config.key_dim, config.value_dim}))
                   : std::nullopt),
      scale(k.scalar("scale", f32, 1 / std::sqrt(config.key_dim))) {}

// g itself would round to 1 from head 20 on.
Expr log_decay_of(const std::optional<Buffer>& given, const Expr& head) {
  constexpr double kLogOfZero = -256;
  return given ? max((*given)(head), kLogOfZero) : log1p(-exp2(-5 - head));
}

DecayConfig read_decay(Parameters& parameters, DecayForm form, bool usual_state_out) {
  DecayConfig config;
  config.dtype = parameters.dtype("dtype", config.dtype, "q");
  config.key_dim = parameters.extent("key_dim", config.key_dim, "q", 3);
  config.value_dim = parameters.extent("value_dim", config.key_dim, "v", 3);
  config.given_decay = parameters.flag("given_decay", parameters.has("log_decay"));
  if (form == DecayForm::parallel) {
    config.normalize = parameters.flag("normalize", false);
  } else {
    config.state_in = parameters.flag("state_in", parameters.has("state"));
    config.state_out = parameters.flag("state_out", usual_state_out);
  }
  config.block_tokens = parameters.integer("block_tokens", 0);
  config.block_values = parameters.integer("block_values", 0);
  config.schedule = read_schedule(parameters);
  config.arch = parameters.arch();
  return config;
}

}  // namespace tl::kernels
