#include "compiler/analysis/products.h"

#include "compiler/target/target.h"

namespace tlc {
namespace {

using tile::GemmOp;

Operand make_operand(Value buffer, bool depth_first, bool is_a) {
  const View view(buffer);
  const ArrayRef<int> dims = ArrayRef(view.dims).take_back(2);
  return {view, dims[depth_first ? 0 : 1], dims[depth_first ? 1 : 0], is_a,
          SmallVector<int>(ArrayRef(view.dims).drop_back(2))};
}

}  // namespace

bool has_tensor_core_type(GemmOp gemm) {
  const Type element = element_of(gemm.getA());
  return element.isInteger() ? element.isInteger(8) : !element.isF32() || gemm.getTf32();
}

bool suits_tensor_cores(GemmOp gemm) {
  return has_tensor_core_type(gemm) && gemm.m() % kMmaRows == 0 && gemm.n() % kMmaColumns == 0 &&
         gemm.k() % mma_depth(gemm) == 0;
}

bool ldmatrix_can_read(const Operand& operand) {
  const int bytes = element_bytes(operand.view.root);
  const int run = kVectorBytes / bytes;
  const int dim = contiguous_dim(operand.view.root);
  return (dim == operand.depth_dim || (dim == operand.outer_dim && bytes == 2)) &&
         vector_limit(operand.view.root, run) == run && operand.view.offset_is_multiple(dim, run);
}

int64_t wgmma_columns(GemmOp gemm) {
  const Layout layout = gemm.getLayoutAttr().getValue();
  int64_t team_columns = gemm.n();
  for (const Digit& digit : layout.digits(Axis::Warp))
    if (digit.dim == column_dim(gemm)) team_columns /= digit.extent;
  int64_t columns = std::min<int64_t>(team_columns, kWgmmaMaxColumns);
  // For integers, the widths above 24 come in steps of 16.
  const bool skips = element_of(gemm.getA()).isInteger();
  while (team_columns % columns != 0 || (skips && columns > 24 && columns % 16 != 0)) columns -= kMmaColumns;
  return columns;
}

Operand operand_a(GemmOp gemm) { return make_operand(gemm.getA(), gemm.getTransposeA(), true); }
Operand operand_b(GemmOp gemm) { return make_operand(gemm.getB(), !gemm.getTransposeB(), false); }

SmallVector<Operand, 2> shared_operands(GemmOp gemm) {
  if (is_fragment(gemm.getA())) return {operand_b(gemm)};
  return {operand_a(gemm), operand_b(gemm)};
}

Layout register_operand_layout(GemmOp gemm) {
  const int rank = gemm.getC().getType().rank();
  const Layout layout =
      operand_a_layout(gemm.getLayoutAttr().getValue(), gemm.k(), element_bytes(gemm.getA()), rank);
  DimMap turned(rank);
  std::iota(turned.begin(), turned.end(), 0);
  std::swap(turned[rank - 2], turned[rank - 1]);
  return gemm.getTransposeA() ? layout.project(turned) : layout;
}

int64_t register_operand_words(GemmOp gemm) {
  return register_operand_layout(gemm).size(Axis::Register) * element_bytes(gemm.getA()) / 4;
}

}  // namespace tlc
