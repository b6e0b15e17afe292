// ptxas hoists a wait for products to the top of its basic block, above the work that should run while they
// do. A boundary ends the block after that work.
//
//   tl.await wgmma pending 1 frees %s           tl.await wgmma pending 1 frees %s
//   tl.parallel { t(i, j) = exp(s(i, j)) }  ->  tl.parallel { t(i, j) = exp(s(i, j)) };  tl.boundary %t
//   tl.await wgmma pending 0 frees %p           tl.await wgmma pending 0 frees %p
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

// After the first reduction, as the hardest work then hides the rest of the wait; failing that, last.
void add_boundary(tile::AwaitOp earlier, tile::AwaitOp await) {
  Operation* after = nullptr;
  for (Operation* op = earlier; op != await && !llvm::isa_and_present<tile::PartialReduceOp>(after);
       op = op->getNextNode())
    if (isa<tile::ParallelOp, tile::PartialReduceOp>(op)) after = op;
  if (after == nullptr) return;
  for (Operation* op = after; op != await; op = op->getNextNode())
    if (isa<scf::IfOp, tile::BarrierOp, tile::ReceiveOp>(op)) return;
  SmallVector<Value> results;
  for (const Access& access : accesses(after))
    if (access.writes && is_fragment(access.root) && element_of(access.root).isF32())
      results.push_back(access.root);
  OpBuilder builder(after->getNextNode());
  if (!results.empty()) tile::BoundaryOp::create(builder, after->getLoc(), results);
}

}  // namespace

LogicalResult cover_waits(tile::KernelOp kernel) {
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    tile::AwaitOp earlier;
    for (tile::AwaitOp await : llvm::to_vector(loop.getOps<tile::AwaitOp>())) {
      if (earlier && earlier.getPending() > 0) add_boundary(earlier, await);
      earlier = await;
    }
  }
  return success();
}

}  // namespace tlc
