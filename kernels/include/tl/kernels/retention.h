// Retention.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// q and k [B, S, H, D], v [B, S, H, Dv], mask [H, S, S] -> o [B, S, H, Dv].
struct RetentionConfig {
  DType dtype = f16;
  int64_t key_dim = 256;
  int64_t value_dim = 448;
  int64_t block_m = 64;
  int64_t block_n = 64;
  Schedule schedule = {};
};
Program retention(const RetentionConfig& config = {});
// The same operator with its layouts, warp policy and schedule spelled out. Scores must fit `dtype`.
Program retention_scheduled(const RetentionConfig& config = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
