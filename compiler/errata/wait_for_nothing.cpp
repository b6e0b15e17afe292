// ptxas takes an accumulator that a loop carries to be in flight until it has passed a wait in the text. If
// one is used before the kernel's first wait, it waits for every running product there (C7517). A wait for
// nothing, before the loop, keeps it from that.
//
//   scf.for { tl.gemm ..., %s;  %o *= 2 }   ->   tl.await wgmma pending 0;  scf.for { ... }
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {

LogicalResult wait_for_nothing(tile::KernelOp kernel) {
  DenseSet<Value> accumulators;
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel))
    if (tile::is_asynchronous_product(gemm)) accumulators.insert(gemm.getC());
  const auto commits = all_in<tile::CommitOp>(kernel);
  const auto* first =
      llvm::find_if(commits, [](tile::CommitOp op) { return op.getQueue() == tile::Queue::Wgmma; });
  const auto loop = first == commits.end() ? nullptr : (*first)->getParentOfType<scf::ForOp>();
  if (!loop) return success();
  for (Operation* op = *first; op != nullptr && !isa<tile::AwaitOp>(op); op = op->getNextNode()) {
    if (tile::is_asynchronous_product(op) ||
        llvm::none_of(accesses(op), [&](const Access& access) { return accumulators.contains(access.root); }))
      continue;
    OpBuilder builder(loop);
    tile::AwaitOp::create(builder, op->getLoc(), tile::Queue::Wgmma, 0);
    return success();
  }
  return success();
}

}  // namespace tlc
