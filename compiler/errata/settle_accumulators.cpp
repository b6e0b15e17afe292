// If a branch skips a loop of products, its accumulator may still hold constants. ptxas can then put their
// moves inside a later loop of products, and serialises every wgmma (C7515). A wait that names the
// accumulator, after the branch, makes it write the registers there.
//
//   scf.if { scf.for { tl.gemm ..., %c } }        scf.if { ... };  tl.await wgmma pending 0 frees %c
//   scf.if { scf.for { tl.gemm ..., %c } }   ->   scf.if { ... }
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {

LogicalResult settle_accumulators(tile::KernelOp kernel) {
  DenseMap<Value, Operation*> last_branch;
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    Operation* loop = gemm->getParentOp();
    Operation* branch = loop->getParentOp();
    if (!tile::is_asynchronous_product(gemm) || gemm.getClear() || !isa<scf::ForOp>(loop) ||
        !isa<scf::IfOp>(branch))
      continue;
    Operation* earlier = std::exchange(last_branch[gemm.getC()], branch);
    if (earlier == nullptr || earlier == branch) continue;
    OpBuilder builder(earlier->getBlock(), std::next(earlier->getIterator()));
    tile::AwaitOp::create(builder, gemm.getLoc(), tile::Queue::Wgmma, 0, Value(), gemm.getC());
  }
  return success();
}

}  // namespace tlc
