// What the tensor cores need of a product and its operands.
#pragma once

#include "compiler/analysis/views.h"

namespace tlc {

bool suits_tensor_cores(tile::GemmOp gemm);

// The columns of one wgmma of a product that has its layout.
int64_t wgmma_columns(tile::GemmOp gemm);

// A shared operand, by the dimensions of its root.
struct Operand {
  View view;
  int depth_dim;  // k
  int outer_dim;  // m of A, n of B
  bool is_a;
};
Operand operand_a(tile::GemmOp gemm);
Operand operand_b(tile::GemmOp gemm);
SmallVector<Operand, 2> shared_operands(tile::GemmOp gemm);

// The layout that a product wants of an A in registers.
Layout register_operand_layout(tile::GemmOp gemm);

}  // namespace tlc
