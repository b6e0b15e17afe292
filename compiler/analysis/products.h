// What the tensor cores need of a product and its operands.
#pragma once

#include "compiler/analysis/views.h"
#include "compiler/layout/fragment_layouts.h"

namespace tlc {

bool suits_tensor_cores(tile::GemmOp gemm);
bool has_tensor_core_type(tile::GemmOp gemm);

// Whether a loop has threads work on one product's result between that and another. Its warpgroups then drift
// apart.
bool chains_products(tile::KernelOp kernel);

// Whether wgmma cannot compute the product, but can compute its transpose. Nothing else that a loop does with
// the accumulator would mind.
bool wants_swap(tile::GemmOp gemm);

// What follows is as the unit sees it, and so of the transpose if the product is swapped.
Layout unit_layout(tile::GemmOp gemm);
inline int column_dim(tile::GemmOp gemm) { return gemm.getC().getType().rank() - 1; }
// The depth of one instruction, in elements.
inline int64_t mma_depth(tile::GemmOp gemm) { return kMmaDepthBytes / element_bytes(gemm.getA()); }
// Whether the hardware can read factors whose lines do not run along the depth.
inline bool can_transpose(tile::GemmOp gemm) { return element_bytes(gemm.getA()) == 2; }
// The columns of one wgmma of a product that has its layout.
int64_t wgmma_columns(tile::GemmOp gemm);

// A shared operand, by the dimensions of its root.
struct Operand {
  View view;
  int depth_dim;  // k
  int outer_dim;  // m of A, n of B
  bool is_a;
  SmallVector<int> batch_dims;  // none if it serves every product of a batch
};
Operand operand_a(tile::GemmOp gemm);
Operand operand_b(tile::GemmOp gemm);
SmallVector<Operand, 2> shared_operands(tile::GemmOp gemm);

bool ldmatrix_can_read(const Operand& operand);

// The layout that a product wants of an A in registers, and the registers that it then takes.
Layout register_operand_layout(tile::GemmOp gemm);
int64_t register_operand_words(tile::GemmOp gemm);

}  // namespace tlc
