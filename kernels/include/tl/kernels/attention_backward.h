// The gradients of attention. See docs/backward.md.
#pragma once

#include <map>

#include "tl/kernels/attention.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// The inputs and outputs of attention, and d_o -> d_q, d_k, d_v; or d_qkv for a packed layout.
struct AttentionBackwardConfig {
  // Its tiles and schedule are those of the launch that walks over keys, if there is one.
  AttentionConfig attention = {};
  DType gradient_dtype = attention.dtype;  // or f32
  bool d_lse = false;                      // an input: the gradient by lse
  bool d_bias = false;                     // an output
  bool deterministic = false;              // every run gives the same bits
  // Of the launch that walks over queries: the keys of a block, and the queries of a step. 0 follows from the
  // rest.
  int64_t block_keys = 0;
  int64_t step_queries = 0;
  Schedule schedule = {};
  bool d_sinks = false;  // an output
  // Blocks share the queries of a tile of keys where they would otherwise be too few, and a launch adds up
  // their parts. It suits few keys, as in cross-attention, and is right for any.
  bool few_keys = false;
  // Outputs of f32 with the gradients of tensors that the hook `score` reads: their places among those of
  // `declare`, and the names of the outputs. They are added up by atomics.
  std::map<size_t, std::string> d_tensors = {};
};
Program attention_backward(const AttentionBackwardConfig& config = {});

struct AttentionGradients {
  TensorView d_o;
  TensorView d_q;  // d_qkv for a packed layout
  std::optional<TensorView> d_k = std::nullopt;
  std::optional<TensorView> d_v = std::nullopt;
  std::optional<TensorView> d_lse = std::nullopt;
  std::optional<TensorView> d_bias = std::nullopt;
  bool deterministic = false;
  std::optional<TensorView> d_sinks = std::nullopt;
};
// All but `gradients` are as they were for the call of attention, which must have been given `more.lse`.
void attention_backward(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                        const AttentionGradients& gradients, const AttentionOptions& options,
                        const AttentionTensors& more, const Where& where = {});
void attention_packed_backward(const TensorView& qkv, const TensorView& o,
                               const AttentionGradients& gradients, const AttentionOptions& options,
                               const AttentionTensors& more, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
