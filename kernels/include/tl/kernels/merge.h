// Joins attention results over disjoint keys; see docs/merges.md. A state is v [T, H, D] and the logarithm
// s [T, H] of its softmax's sum. The base of s has no default, since the wrong one gives plausible numbers.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

struct MergeStateConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  bool write_s = true;
  // Whether it takes `mask`, bool [T], and leaves alone the tokens where that is false.
  bool masked = false;
  int64_t block_heads = 8;
  int64_t block_elements = 1024;
  GridOptions grid = {};
};

// v_a, s_a, v_b, s_b -> v, s.
Program merge_state(LogBase base, const MergeStateConfig& config = {});
void merge_state(const TensorView& v_a, const TensorView& s_a, const TensorView& v_b, const TensorView& s_b,
                 const TensorView& v, const std::optional<TensorView>& s, LogBase base,
                 const Where& where = {});

// The inputs of merge_state, d_v and perhaps d_s -> d_v_a, d_s_a, d_v_b, d_s_b. See docs/backward.md.
struct MergeStateBackwardConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  bool d_s = false;
  GridOptions grid = {};
};
Program merge_state_backward(LogBase base, const MergeStateBackwardConfig& config = {});

struct MergeGradients {
  TensorView d_v;
  std::optional<TensorView> d_s;
  TensorView d_v_a, d_s_a, d_v_b, d_s_b;
};
void merge_state_backward(const TensorView& v_a, const TensorView& s_a, const TensorView& v_b,
                          const TensorView& s_b, const MergeGradients& gradients, LogBase base,
                          const Where& where = {});

// Merges v_other, s_other into v, s.
Program merge_state_in_place(LogBase base, const MergeStateConfig& config = {});
void merge_state_in_place(const TensorView& v, const TensorView& s, const TensorView& v_other,
                          const TensorView& s_other, const std::optional<TensorView>& mask, LogBase base,
                          const Where& where = {});

// What a block of merge_states holds at a time.
struct MergeTile {
  int64_t tokens;
  int64_t states;
  int64_t heads;
  int64_t columns;
};
// The tile that suits states of this shape.
MergeTile merge_tile(DType dtype, int64_t tokens, int64_t states, int64_t heads, int64_t head_dim,
                     std::string_view arch = "sm_90a");

// v_parts [T, N, H, D], s_parts [T, N, H] -> v, s.
struct MergeStatesConfig {
  DType dtype = f16;
  DType out_dtype = dtype;
  int64_t head_dim = 128;
  bool write_s = true;
  MergeTile tile = merge_tile(dtype, 2048, 8, 32, head_dim);
  GridOptions grid = {};
};
Program merge_states(LogBase base, const MergeStatesConfig& config = {});
void merge_states(const TensorView& v_parts, const TensorView& s_parts, const TensorView& v,
                  const std::optional<TensorView>& s, LogBase base, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
