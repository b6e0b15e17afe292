// The forms of retention that take linear time. They are linear attention with a steady gate for each head.
#include <cmath>

#include "kernels/linear/forms.h"
#include "kernels/retention/host/setup.h"
#include "tl/kernels/retention_backward.h"

namespace tl::kernels {
namespace {

StateAt transposed(const StateAt& state) {
  if (!state) return nullptr;
  return [=](const Expr& b, const Expr& head, const Expr& d, const Expr& j) { return state(b, head, j, d); };
}

struct Decay {
  // With these tensors in the roles of q, k and v.
  [[nodiscard]] LinearInputs inputs(const LinearTiles& tiles, const Buffer& q, const Buffer& keys,
                                    const Buffer& v, const char* name = "") const {
    return {.config = tiles.config,
            .sequences = B,
            .rows = S,
            .heads = H,
            .q = q,
            .keys = keys,
            .v = v,
            .steady_gate = [given = LogDecay](const Expr& head,
                                              const Expr&) { return log_decay_of(given, head); },
            .gate_error = LogDecay ? kPositiveGate : "",
            .scale = scale,
            .chunk = tiles.tokens,
            .depth = padded(tiles.config.key_dim),
            .name = name};
  }

  Expr B, S, H;
  std::optional<Buffer> LogDecay;
  Expr scale;
};

}  // namespace

Program retention_chunkwise(const DecayConfig& config) {
  Kernel k("retention_chunkwise");
  const auto [B, S, H, Q, K, V, LogDecay, State, O, NewState, scale] =
      DecayArguments(k, DecayForm::chunkwise, config);
  attend_in_chunks(k, Decay{B, S, H, LogDecay, scale}.inputs(chunkwise_tiles(config), Q, K, V), O,
                   states_in(State), states_in(NewState));
  return k.finish();
}

Program retention_recurrent(const DecayConfig& config) {
  Kernel k("retention_recurrent");
  const auto [B, S, H, Q, K, V, LogDecay, State, O, NewState, scale] =
      DecayArguments(k, DecayForm::recurrent, config);
  attend_in_turn(k, Decay{B, S, H, LogDecay, scale}.inputs(recurrent_tiles(config), Q, K, V), O,
                 {State, NewState});
  return k.finish();
}

// Each gradient is a scan with the tensors in other roles, as in backward.cpp. With no gradient for the
// decay, that stores no chunk's state.
Program retention_chunkwise_backward(const DecayConfig& config) {
  demand_valid("retention_chunkwise_backward", DecayForm::chunkwise, config);
  if (std::max(config.key_dim, config.value_dim) > kLongestChunkKey)
    throw Error("retention_chunkwise_backward: key_dim and value_dim must be at most 512");

  Kernel k("retention_chunkwise_backward");
  auto [B, S, H] = k.dims(Size{"B", 4}, Size{"S", 8192}, Size{"H", 16});
  const std::vector<Operand> like_q = {B, S, H, config.key_dim};
  const std::vector<Operand> like_v = {B, S, H, config.value_dim};
  const std::vector<Operand> like_state = {B, H, config.key_dim, config.value_dim};
  auto Q = k.input("q", config.dtype, like_q);
  auto K = k.input("k", config.dtype, like_q);
  auto V = k.input("v", config.dtype, like_v);
  auto dO = k.input("d_o", config.dtype, like_v);
  auto dQ = k.output("d_q", config.dtype, like_q);
  auto dK = k.output("d_k", config.dtype, like_q);
  auto dV = k.output("d_v", config.dtype, like_v);
  auto LogDecay = config.given_decay ? std::optional(k.input("log_decay", f32, {H})) : std::nullopt;
  auto State = config.state_in ? std::optional(k.input("state", f32, like_state)) : std::nullopt;
  auto dNewState = config.state_out ? std::optional(k.input("d_new_state", f32, like_state)) : std::nullopt;
  auto dState = config.state_in ? std::optional(k.output("d_state", f32, like_state)) : std::nullopt;
  const Expr scale = k.scalar("scale", f32, 1 / std::sqrt(config.key_dim));

  const Decay decay = {B, S, H, LogDecay, scale};
  const LinearTiles swapped = chunkwise_tiles(with_dims_swapped(config));
  attend_in_chunks(k, decay.inputs(swapped, dO, V, K, "d_q_"), dQ, transposed(states_in(State)), nullptr);
  differentiate_values(k, decay.inputs(swapped, dO, V, K, "d_k_"), Q, dK, transposed(states_in(dNewState)),
                       nullptr);
  differentiate_values(k, decay.inputs(chunkwise_tiles(config), Q, K, V, "d_v_"), dO, dV,
                       states_in(dNewState), states_in(dState));
  return k.finish();
}

}  // namespace tl::kernels
