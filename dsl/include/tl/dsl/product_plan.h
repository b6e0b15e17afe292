// The tiles that the compiler's cost model expects to be fastest for a matrix product.
#pragma once

#include <cstdint>
#include <string_view>

#include "tl/types.h"

namespace tl {

// c [m, n] = a [m, k] times b [k, n]. A transposed factor is stored the other way round.
struct ProductShape {
  DType dtype;  // f16, bf16 or f32
  int64_t m;
  int64_t n;
  int64_t k;
  bool transpose_a = false;
  bool transpose_b = false;
  // Without a target, the plan fits every one, and leaves clusters to the compiler.
  std::string_view arch = {};  // NOLINT(readability-redundant-member-init): for -Wextra.
};

struct ProductPlan {
  int64_t block_m;
  int64_t block_n;
  int64_t block_k;
  // The grid options of these names.
  int64_t workspace_splits;
  int64_t split_k;
  int64_t cluster;
  int64_t waves;  // of blocks, at least 1
};

ProductPlan plan_product(const ProductShape& shape);

}  // namespace tl
