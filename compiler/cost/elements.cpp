#include "compiler/cost/elements.h"

namespace tlc {
namespace {

// The indices of the loops in `statement` with which an access to an element repeats: those that its operands
// follow, or all around it if it is an atomic or follows a variable.
SmallVector<mlir::BlockArgument> repeating_indices(Operation* access, Operation* statement) {
  llvm::SetVector<Value> inputs(access->operand_begin(), access->operand_end());
  const auto follow_all = [&] {
    for (Operation* op = access; op != statement; op = op->getParentOp())
      inputs.insert_range(op->getBlock()->getArguments());
  };
  if (isa<tile::AtomicOp>(access)) follow_all();
  SmallVector<mlir::BlockArgument> indices;
  // NOLINTNEXTLINE(modernize-loop-convert): the set grows meanwhile.
  for (size_t next = 0; next < inputs.size(); ++next) {
    Value input = inputs[next];
    if (!statement->isAncestor(input.getParentBlock()->getParentOp())) continue;
    if (Operation* op = input.getDefiningOp()) {
      if (isa<tile::AllocOp>(op)) follow_all();
      inputs.insert_range(op->getOperands());
    } else {
      indices.push_back(cast<mlir::BlockArgument>(input));
    }
  }
  return indices;
}

}  // namespace

std::optional<double> elements_of(const Access& access, Operation* statement) {
  double elements = 1;
  if (!isa<tile::LoadOp, tile::StoreOp, tile::AtomicOp>(access.op)) {
    for (const int64_t extent : shape_of(access.buffer)) {
      if (mlir::ShapedType::isDynamic(extent)) return std::nullopt;
      elements *= static_cast<double>(extent);
    }
    return elements;
  }
  for (const mlir::BlockArgument index : repeating_indices(access.op, statement)) {
    Operation* owner = index.getOwner()->getParentOp();
    if (auto loop = dyn_cast<tile::ParallelOp>(owner)) {
      elements *= static_cast<double>(loop.getExtents()[index.getArgNumber()]);
      continue;
    }
    const std::optional<llvm::APInt> trips = cast<scf::ForOp>(owner).getStaticTripCount();
    if (!trips || tile::repeat_condition(owner)) return std::nullopt;
    elements *= trips->roundToDouble();
  }
  return elements;
}

}  // namespace tlc
