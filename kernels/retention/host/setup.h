// What the forms of retention share: their tensors, checks and parameters.
#pragma once

#include "tl/kernels/linear_attention.h"
#include "tl/kernels/retention.h"

namespace tl::kernels {

// The least width of a tile that holds `extent` columns and suits the tensor cores.
int64_t padded(int64_t extent);

void demand_valid(const char* program, const RetentionConfig& config);
// `config` has the defaults.
RetentionConfig read_retention(Parameters& parameters, RetentionConfig config = {});

template <class Config>
Config with_dims_swapped(Config config) {
  std::swap(config.key_dim, config.value_dim);
  return config;
}

// ln g of a head. It is finite even for g = 0, so that g^0 is 1.
Expr log_decay_of(const std::optional<Buffer>& given, const Expr& head);

enum class DecayForm : uint8_t { parallel, chunkwise, recurrent };

void demand_valid(const char* program, DecayForm form, const DecayConfig& config);
// That the form can normalise, or has a state, if the configuration asks for it.
void demand_supported(const char* program, DecayForm form, const DecayConfig& config);
// That a call's q and v have a dimension for the width of a head.
void demand_heads(const char* program, const TensorView& q, const TensorView& v);

// A form in linear time, as linear attention. These check the limits of key_dim.
struct LinearTiles {
  LinearAttentionConfig config;
  int64_t tokens;
};
LinearTiles chunkwise_tiles(const DecayConfig& config);
LinearTiles recurrent_tiles(const DecayConfig& config);
inline constexpr int64_t kLongestChunkKey = 512;

// The arguments of a form with decay. Making them checks the configuration.
struct DecayArguments {
  DecayArguments(Kernel& k, DecayForm form, const DecayConfig& config);

  [[nodiscard]] Expr log_decay(const Expr& head) const { return log_decay_of(LogDecay, head); }

  Expr B, S, H;
  Buffer Q, K, V;
  std::optional<Buffer> LogDecay, State;
  Buffer O;
  std::optional<Buffer> NewState;
  Expr scale;
};
DecayConfig read_decay(Parameters& parameters, DecayForm form, bool usual_state_out = true);

}  // namespace tl::kernels
