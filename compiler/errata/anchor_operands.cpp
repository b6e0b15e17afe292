// ptxas can give a wgmma's register operand to another wgmma if no iteration of the loop
// around them redefines it, and the product is then wrong from the second iteration on. A boundary, which
// seems to change the operand, keeps it alive. An operand that each iteration computes anew needs none.
//
//   scf.for {                          scf.for {
//     tl.gemm %q_held, %k, %s    ->      tl.boundary %q_held
//   }                                    tl.gemm %q_held, %k, %s }
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

// Whether every iteration writes the fragment from something that the CUDA compiler cannot hoist.
bool is_renewed(Value fragment, Operation* loop, DenseSet<Value>& seen) {
  if (!seen.insert(fragment).second) return false;
  return llvm::any_of(accesses_to(fragment), [&](const Access& write) {
    if (!write.writes) return false;
    if (isa<tile::GemmOp>(write.op)) return write.op->getParentOp() == loop;
    auto statement = dyn_cast<tile::ParallelOp>(write.op->getParentOp());
    return statement && statement->getParentOp() == loop && regular_map(write, statement) &&
           llvm::any_of(accesses(statement), [&](const Access& read) {
             const bool is_as_large = is_fragment(read.root) && shape_of(read.root) == shape_of(fragment);
             return !read.writes &&
                    (is_shared(read.root) || (is_as_large && is_renewed(read.root, loop, seen)));
           });
  });
}

}  // namespace

LogicalResult anchor_operands(tile::KernelOp kernel) {
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    const Value operand = gemm.getA();
    Operation* loop = gemm->getParentOfType<scf::ForOp>();
    if (loop == nullptr && is_persistent(kernel)) loop = gemm->getParentOfType<tile::PointsOp>();
    DenseSet<Value> seen;
    if (loop == nullptr || !tile::is_asynchronous_product(gemm) || !is_fragment(operand) ||
        is_renewed(operand, loop, seen))
      continue;
    // An earlier product may still be reading the registers, and has anchored them.
    Operation* last_use = gemm->getPrevNode();
    while (last_use != nullptr && !touches(last_use, operand)) last_use = last_use->getPrevNode();
    OpBuilder builder(gemm);
    if (last_use == nullptr || !tile::is_asynchronous_product(last_use))
      tile::BoundaryOp::create(builder, gemm.getLoc(), operand);
  }
  return success();
}

}  // namespace tlc
