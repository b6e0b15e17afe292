// The matrix product.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

struct GemmTiles {
  int64_t m;
  int64_t n;
  int64_t k;
};
// Tiles that suit an m x n result, and fit every target. `plan_product` has better ones for a given target.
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

struct Transposes {
  bool a = false;
  bool b = false;
};
void gemm(const TensorView& a, const TensorView& b, const TensorView& c, const Transposes& transpose = {},
          const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
