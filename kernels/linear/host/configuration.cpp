#include "kernels/linear/host/configuration.h"

#include <fmt/format.h>

#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

void demand(const char* program, bool holds, const std::string& message) {
  if (!holds) throw Error(fmt::format("{}: {}", program, message));
}

void demand_valid(const char* program, const LinearAttentionConfig& config, int64_t longest_key) {
  demand_positive(program, {{"key_dim", config.key_dim}, {"value_dim", config.value_dim}});
  demand(program, config.key_dim <= longest_key,
         fmt::format("key_dim must be at most {} on {}, not {}", longest_key, config.arch, config.key_dim));
  demand(program, !config.beta || !config.bonus, "it takes 'beta' or 'bonus', but not both");
  demand(program, config.block_values >= 0, "block_values must be positive, or 0 for the default");
  index_type(program, config.cu_seqlens ? "cu_seqlens" : "state_indices", config.index_dtype);
}

}  // namespace

LinearAttentionConfig completed(const char* program, LinearAttentionConfig config) {
  demand_float(program, config.dtype, false);
  demand_valid(program, config, has_little_shared_memory(config.arch) ? 128 : 256);
  demand(program, !config.state_indices,
         "only linear_attention_recurrent takes 'states' and 'state_indices'");
  demand(program, config.segment_tokens >= 0 && config.segment_tokens % kChunk == 0,
         fmt::format("segment_tokens must be a multiple of {}, or 0 for the default", kChunk));
  demand(program, config.block_values % 16 == 0, "block_values must be a multiple of 16");
  if (config.block_values == 0) config.block_values = 64;
  return config;
}

LinearAttentionConfig completed_recurrent(const char* program, LinearAttentionConfig config) {
  constexpr int64_t kLongestKey = 2048;
  constexpr int64_t kElements = 8192;  // of the state in a block
  demand_float(program, config.dtype, true);
  demand_valid(program, config, kLongestKey);
  demand(program, !config.state_indices || !(config.state_in || config.state_out),
         "'states' takes the place of both 'state' and 'new_state'");
  if (config.block_values == 0) config.block_values = power_of_two_for(32, kElements / config.key_dim);
  return config;
}

int64_t key_columns(const LinearAttentionConfig& config) {
  return round_up(config.key_dim, config.key_dim <= 32 ? 32 : 64);
}

}  // namespace tl::kernels
