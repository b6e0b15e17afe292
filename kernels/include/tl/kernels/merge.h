// Joins attention results over disjoint keys.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// Joins two attention results over disjoint keys: v_a, v_b [T, H, D] and s_a, s_b [T, H] -> v, s.
struct MergeStateConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  int64_t block_heads = 8;
  int64_t block_elements = 1024;
  GridOptions grid = {};
};
// The base of s has no default, since the wrong one gives plausible numbers.
Program merge_state(LogBase base, const MergeStateConfig& config = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
