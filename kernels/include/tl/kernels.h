// The shipped programs. Each function builds one for a configuration; see docs/kernels.md.
#pragma once

#include <optional>

#include "tl/dsl.h"
#include "tl/program.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// Overrides of the compiler's choices. None changes a result.
struct Schedule {
  int num_stages = 0;
  GridOptions grid = {};
};

struct GemmTiles {
  int64_t m;
  int64_t n;
  int64_t k;
};
// The tiles that suit an m x n result.
GemmTiles gemm_tiles(DType dtype, int64_t m, int64_t n);

// c [M, N] = a [M, K] times b [K, N], summed in f32. A transposed factor is stored the other way round.
struct GemmConfig {
  DType dtype = f16;
  bool transpose_a = false;
  bool transpose_b = false;
  // Typical sizes, which steer the choice of schedule. A launch may have any.
  int64_t m = 4096;
  int64_t n = 4096;
  int64_t k = 4096;
  GemmTiles tiles = gemm_tiles(dtype, m, n);
  // Whether a factor whose rows are typically no multiple of 16 bytes is first copied to a padded workspace.
  bool pad = m >= 256 && n >= 256;
  Schedule schedule = {};
};
Program gemm(const GemmConfig& config = {});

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

enum class LogBase : uint8_t { two, e };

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
