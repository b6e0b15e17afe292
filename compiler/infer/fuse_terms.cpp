// Products that a loop stores only for the next statement to add them up fuse into that sum.
//
//   tl.parallel { t(i, j) = a * b }           tl.parallel { t(i, j) = a;  u(i, j) = b }
//   tl.partial_reduce sum %t, %s        ->    tl.partial_reduce sum %t times %u, %s
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

void fuse(tile::PartialReduceOp reduce) {
  const Value terms = reduce.getSource();
  const SmallVector<Access> uses = accesses_to(terms);
  if (reduce.getKind() != tile::Reduction::Sum || !element_of(terms).isF32() ||
      !element_of(reduce.getDestination()).isF32() || uses.size() != 2)
    return;
  auto store = dyn_cast<tile::StoreOp>(uses[uses[0].op == reduce ? 1 : 0].op);
  auto product = store ? store.getValue().getDefiningOp<arith::MulFOp>() : nullptr;
  // Over any distance, two factors would take more registers than their product.
  if (!product || !product->hasOneUse() || !isa<tile::ParallelOp>(store->getParentOp()) ||
      store->getParentOp()->getNextNode() != reduce)
    return;
  const Value factors = tile::allocate_like(reduce, terms, tile::Space::Fragment, "_factors");
  set_layout(factors, layout_of(terms), "the second factors of a sum of products");
  OpBuilder builder(store);
  tile::store_element(builder, store.getLoc(), product.getRhs(), factors, store.getIndices());
  store.getValueMutable().assign(product.getLhs());
  product.erase();
  reduce.getFactorsMutable().assign(factors);
}

}  // namespace

LogicalResult fuse_terms(tile::KernelOp kernel) {
  if (kernel.getFusedMath().value_or(true)) kernel.walk(fuse);
  return success();
}

}  // namespace tlc
