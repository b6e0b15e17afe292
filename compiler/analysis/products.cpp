#include "compiler/analysis/products.h"

#include "compiler/analysis/resources.h"

namespace tlc {
namespace {

using tile::GemmOp;

Operand make_operand(GemmOp gemm, bool is_written_first, bool is_a) {
  const View view(is_written_first ? gemm.getA() : gemm.getB());
  const bool depth_first = is_written_first ? gemm.getTransposeA() : !gemm.getTransposeB();
  const ArrayRef<int> dims = ArrayRef(view.dims).take_back(2);
  return {view, dims[depth_first ? 0 : 1], dims[depth_first ? 1 : 0], is_a,
          SmallVector<int>(ArrayRef(view.dims).drop_back(2))};
}

}  // namespace

bool has_tensor_core_type(GemmOp gemm) {
  const Type element = element_of(gemm.getA());
  return element.isInteger() ? element.isInteger(8) : !element.isF32() || gemm.getTf32();
}

bool chains_products(tile::KernelOp kernel) {
  return llvm::any_of(all_in<scf::ForOp>(kernel), [](scf::ForOp loop) {
    const SmallVector<tile::GemmOp> products = all_in<tile::GemmOp>(loop);
    DenseSet<Value> sums;
    for (tile::GemmOp gemm : products) sums.insert(tile::root_of(gemm.getC()));
    return products.size() > 1 && llvm::any_of(accesses(loop), [&](const Access& access) {
             return !access.writes && !isa<tile::GemmOp>(access.op) && sums.contains(access.root);
           });
  });
}

bool wants_swap(GemmOp gemm) {
  tile::KernelOp kernel = kernel_of(gemm);
  const Value c = gemm.getC();
  if (!kernel.getWgmma().value_or(target_of(gemm).has(kWgmma)) ||
      kernel.getThreads().value_or(0) % kWarpgroupSize != 0 || gemm.m() % kWgmmaRows == 0 ||
      gemm.m() % kMmaColumns != 0 || gemm.n() % kWgmmaRows != 0 || !can_transpose(gemm) ||
      !has_tensor_core_type(gemm) || gemm.k() % mma_depth(gemm) != 0 || gemm.getPolicy() ||
      !gemm.batch_shape().empty() || !is_shared(gemm.getA()) || !is_shared(gemm.getB()) ||
      !View(c).is_whole() || has_layout(c))
    return false;
  Operation* loop = gemm->getParentOfType<scf::ForOp>();
  return loop != nullptr && llvm::all_of(accesses(kernel), [&](const Access& access) {
           auto product = dyn_cast<GemmOp>(access.op);
           return product ? product == gemm : access.root != c || !loop->isAncestor(access.op);
         });
}

Layout unit_layout(GemmOp gemm) {
  const Layout layout = gemm.getLayoutAttr().getValue();
  return gemm.getSwapped() ? layout.project({1, 0}) : layout;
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
  const Layout layout = unit_layout(gemm);
  int64_t team_columns = gemm.getSwapped() ? gemm.m() : gemm.n();
  for (const Digit& digit : layout.digits(Axis::Warp))
    if (digit.dim == column_dim(gemm)) team_columns /= digit.extent;
  int64_t columns = std::min<int64_t>(team_columns, kWgmmaMaxColumns);
  // For integers, the widths above 24 come in steps of 16.
  const bool skips = element_of(gemm.getA()).isInteger();
  while (team_columns % columns != 0 || (skips && columns > 24 && columns % 16 != 0)) columns -= kMmaColumns;
  return columns;
}

Operand operand_a(GemmOp gemm) { return make_operand(gemm, !gemm.getSwapped(), true); }
Operand operand_b(GemmOp gemm) { return make_operand(gemm, gemm.getSwapped(), false); }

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
