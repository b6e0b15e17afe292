// Each vote and its branch stand between a product and the work on its result. If only the work of rows lies
// between two votes, the second is also taken ahead of the first, as if that had skipped its loop.
//
//   if any(a) { A }                     B on copies, for b_ahead
//   B, for b                    ->      if any(a) or any(b_ahead) { A;  B;  if any(b) { C } }
//   if any(b) { C }                     else { B }
#include "compiler/analysis/liveness.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

// So many registers of a thread are worth computing twice.
constexpr int64_t kMostRegisters = 4;

bool is_work_of_rows(Operation* op) {
  if (op->getNumRegions() == 0) return mlir::isPure(op);
  auto loop = dyn_cast<tile::ParallelOp>(op);
  return loop && loop.getLayoutAttr().getValue().size(Axis::Register) <= kMostRegisters &&
         !contains<tile::PrintOp, tile::CheckOp, tile::AllocOp>(op) &&
         llvm::all_of(accesses(op), [&](const Access& access) {
           return is_fragment(access.root) && access.buffer == access.root && regular_map(access, loop);
         });
}

void join(tile::WarpAnyOp first, tile::WarpAnyOp second) {
  auto branch = cast<scf::IfOp>(first->getNextNode());
  const Location location = first.getLoc();
  const auto between = llvm::to_vector(
      llvm::make_pointer_range(llvm::make_range(std::next(branch->getIterator()), second->getIterator())));
  OpBuilder builder(first);
  mlir::IRMapping copies;
  for (Operation* op : between) {
    for (const Access& access : accesses(op)) {
      if (!access.writes || copies.contains(access.root)) continue;
      const Value copy = tile::allocate_like(op, access.root, tile::Space::Fragment, "_ahead");
      set_layout(copy, layout_of(access.root), "for a vote that is taken ahead");
      copies.map(access.root, copy);
      if (Liveness(access.root).is_live_after(branch))
        tile::build_copy_loop(builder, location, access.root, copy)
            .setLayoutAttr(alloc_of(copy).getLayoutAttr());
    }
  }
  for (Operation* op : between) builder.clone(*op, copies);
  const Value ahead = builder.clone(*second, copies)->getResult(0);

  builder.setInsertionPoint(branch);
  auto joined =
      scf::IfOp::create(builder, location, arith::OrIOp::create(builder, location, first, ahead), true);
  Operation* last = second->getNextNode();
  mlir::IRMapping values;
  OpBuilder otherwise = joined.getElseBodyBuilder();
  for (Operation* op : between) otherwise.clone(*op, values);
  Block* rare = joined.thenBlock();
  rare->getOperations().splice(rare->begin(), branch->getBlock()->getOperations(), branch->getIterator(),
                               std::next(last->getIterator()));
}

}  // namespace

LogicalResult join_votes(tile::KernelOp kernel) {
  DenseSet<Operation*> done;
  for (const tile::WarpAnyOp first : all_in<tile::WarpAnyOp>(kernel)) {
    Operation* branch = first->getNextNode();
    // Only a branch that is seldom taken may be made longer.
    if (done.contains(first) ||
        llvm::none_of(all_in<scf::IfOp>(branch), [](scf::IfOp inner) { return inner->hasAttr(tile::kRare); }))
      continue;
    Operation* next = branch->getNextNode();
    while (next != nullptr && is_work_of_rows(next)) next = next->getNextNode();
    const auto second = llvm::dyn_cast_if_present<tile::WarpAnyOp>(next);
    if (!second) continue;
    // Scalars may be needed after the second branch too.
    for (Operation& op :
         llvm::make_early_inc_range(llvm::make_range(std::next(branch->getIterator()), next->getIterator())))
      if (op.getNumResults() > 0) op.moveBefore(first);
    join(first, second);
    done.insert(second);
  }
  return success();
}

}  // namespace tlc
