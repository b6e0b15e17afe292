// Linear attention with gates: retention, Mamba-2, GLA, RWKV, the gated delta rule and KDA. See
// docs/linear_attention.md.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// What log_decay has a number for: [H], [B, S, H] or [B, S, H, D].
enum class Gating : uint8_t { none, head, token, channel };

// q and k [B, S, Hk, D] and v [B, S, H, Dv] -> o [B, S, H, Dv], with the scalar argument scale.
struct LinearAttentionConfig {
  DType dtype = bf16;
  int64_t key_dim = 128;
  int64_t value_dim = key_dim;
  Gating gating = Gating::none;
  bool beta = false;           // takes beta [B, S, H], for the delta rule
  bool bonus = false;          // takes bonus [H, D], for RWKV
  bool grouped_heads = false;  // Hk may be less than H
  bool cu_seqlens = false;  // tensors have no batch axis, and cu_seqlens [B + 1] says where sequences start
  // Takes state and gives new_state [B, H, D, Dv]. The backward pass gives d_state and takes d_new_state.
  bool state_in = false;
  bool state_out = false;
  // In their place, the recurrent form can update states [slots, H, D, Dv] at state_indices [B].
  bool state_indices = false;
  DType index_dtype = i32;   // of cu_seqlens and state_indices
  int64_t block_values = 0;  // columns of v in a block; 0 follows from the rest
  // A longer sequence is split among blocks. A multiple of 64, or 0 to split only where the GPU would be
  // idle.
  int64_t segment_tokens = 0;
  Schedule schedule = {};
  std::string arch = "sm_90a";  // the target that the tiles must fit
};
Program linear_attention(const LinearAttentionConfig& config = {});
// The same a token at a time and all in f32, for decoding.
Program linear_attention_recurrent(const LinearAttentionConfig& config = {});
// The inputs and d_o -> a gradient for each input.
Program linear_attention_backward(const LinearAttentionConfig& config = {});

struct LinearAttentionOptions {
  std::optional<double> scale = std::nullopt;  // unset: D^-1/2
  std::optional<TensorView> log_decay = std::nullopt;
  std::optional<TensorView> beta = std::nullopt;
  std::optional<TensorView> bonus = std::nullopt;
  std::optional<TensorView> cu_seqlens = std::nullopt;
  std::optional<TensorView> state = std::nullopt;  // unset: zero
  std::optional<TensorView> new_state = std::nullopt;
  std::optional<TensorView> states = std::nullopt;
  std::optional<TensorView> state_indices = std::nullopt;
};
void linear_attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                      const LinearAttentionOptions& options = {}, const Where& where = {});
void linear_attention_recurrent(const TensorView& q, const TensorView& k, const TensorView& v,
                                const TensorView& o, const LinearAttentionOptions& options = {},
                                const Where& where = {});

// Each optional input that is given needs its gradient.
struct LinearAttentionGradients {
  TensorView d_o, d_q, d_k, d_v;
  std::optional<TensorView> d_log_decay = std::nullopt;
  std::optional<TensorView> d_beta = std::nullopt;
  std::optional<TensorView> d_bonus = std::nullopt;
  std::optional<TensorView> d_state = std::nullopt;
  std::optional<TensorView> d_new_state = std::nullopt;  // an input; unset: zero
};
void linear_attention_backward(const TensorView& q, const TensorView& k, const TensorView& v,
                               const LinearAttentionGradients& gradients,
                               const LinearAttentionOptions& options = {}, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
