// Softmax attention.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// Query i sees key j if j <= i (top_left) or j <= i + Sk - Sq (bottom_right).
enum class Causal : uint8_t { none, top_left, bottom_right };

// q [B, Sq, H, D], k and v [B, Sk, H, D] -> o [B, Sq, H, D], lse [B, H, Sq] in base e.
struct AttentionConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  Causal causal = Causal::none;
  // The value of the argument `scale` in a launch that gives none. Unset: head_dim^-1/2.
  std::optional<double> scale = std::nullopt;
  // Whether a launch may give a scale that is not positive, which costs a multiplication a score.
  bool any_scale = scale && !(*scale > 0);
  int64_t block_m = head_dim > 64 ? 128 : 256;
  int64_t block_n = head_dim > 64 && head_dim <= 128 ? 128 : 64;
  Schedule schedule = {};
};
Program attention(const AttentionConfig& config = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
