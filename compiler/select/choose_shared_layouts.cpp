// Lays out each shared tile that has no layout yet. Its lines run the way its tensor's do, so that TMA
// can move it, in the widest swizzled panels that its products and sliced copies respect.
#include "compiler/analysis/linear.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/tile/engines.h"

namespace tlc {
namespace {

// The tile's dimension that a copy pairs with a tensor's contiguous one.
std::optional<int> dim_along_tensor(const Access& access) {
  auto copy = dyn_cast<tile::CopyOp>(access.op);
  if (!copy) return std::nullopt;
  const View other(access.writes ? copy.getSource() : copy.getDestination());
  if (!is_global(other.root) || contiguous_dim(other.root) == kNoDim) return std::nullopt;
  const auto* found = llvm::find(other.dims, contiguous_dim(other.root));
  if (found == other.dims.end() || other.shape[found - other.dims.begin()] == 1) return std::nullopt;
  return View(access.buffer).dims[found - other.dims.begin()];
}

// What the width of a panel must divide for this access to run on wgmma or TMA; 0 if nothing.
int64_t grain_of(const Access& access, int inner_dim) {
  const View view(access.buffer);
  const int64_t offset = view.is_whole() ? 0 : Linear::of(view.offsets[inner_dim]).divisor();
  if (dim_along_tensor(access) == inner_dim)
    return std::gcd(offset, view.shape[llvm::find(view.dims, inner_dim) - view.dims.begin()]);
  auto gemm = dyn_cast<tile::GemmOp>(access.op);
  if (!gemm || gemm.getUnit() != tile::GemmUnit::Wgmma) return 0;
  int64_t grain = 0;
  for (const Operand& operand : shared_operands(gemm)) {
    if (operand.view.root == view.root && operand.outer_dim == inner_dim)
      grain = std::gcd(grain, std::gcd(offset, operand.is_a ? 0 : wgmma_columns(gemm)));
  }
  return grain;
}

// wgmma reads bytes only along the depth. The producer's threads have the time to turn a tile on its way, and
// outside a pipeline there is nothing that a load by threads would hold up.
bool turns_while_loading(ArrayRef<Access> uses) {
  return !uses.empty() && llvm::all_of(uses, [](const Access& access) {
    if (auto gemm = dyn_cast<tile::GemmOp>(access.op))
      return tile::is_asynchronous_product(gemm) && element_bytes(access.root) == 1;
    return access.writes && (!access.op->getParentOfType<scf::ForOp>() ||
                             kernel_of(access.op).getWarpSpecialize().value_or(true));
  });
}

void choose_layout(Value tile) {
  const ArrayRef<int64_t> shape = shape_of(tile);
  const SmallVector<Access> uses = accesses_to(tile);
  int inner_dim = static_cast<int>(shape.size()) - 1;
  while (inner_dim > 0 && shape[inner_dim] == 1) --inner_dim;
  std::string reason = "row-major";
  for (const Access& access : uses) {
    auto gemm = dyn_cast<tile::GemmOp>(access.op);
    if (!gemm || !gemm.getUnit() || can_transpose(gemm)) continue;
    for (const Operand& operand : shared_operands(gemm))
      if (operand.view.root == tile) inner_dim = operand.depth_dim;
    reason = "lines run along the depth of a product";
  }
  const bool turns = turns_while_loading(uses);
  for (const Access& access : uses) {
    if (const std::optional<int> dim = dim_along_tensor(access); dim && !turns) {
      inner_dim = *dim;
      reason = "lines run as in the tensor that it is copied with";
    }
  }
  int64_t grain = 0;
  for (const Access& access : uses) grain = std::gcd(grain, grain_of(access, inner_dim));
  set_layout(tile, swizzled_layout(shape, element_bytes(tile), inner_dim, grain), reason);
}

}  // namespace

LogicalResult choose_shared_layouts(tile::KernelOp kernel) {
  for (const tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (is_shared(alloc->getResult(0)) && !has_layout(alloc->getResult(0)))
      choose_layout(alloc->getResult(0));
  return success();
}

}  // namespace tlc
