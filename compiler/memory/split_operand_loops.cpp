// A loop that computes the next operand of a running product would wait for that product before it starts. So
// it computes into other registers, and leaves only the rounding to wait.
//
//   tl.gemm %p, %v, %o                          tl.gemm %p, %v, %o
//   tl.parallel {                        ->     tl.parallel { t(i, j) = sigmoid(s(i, j)) }
//     p(i, j) = sigmoid(s(i, j))                tl.parallel { p(i, j) = t(i, j) }
//   }
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

// The store of a loop that is costly and does nothing but fill `operand`.
tile::StoreOp costly_operand_store(tile::ParallelOp loop, Value operand) {
  const bool is_costly =
      llvm::any_of(*loop.getBody(), [](Operation& op) { return isa<math::MathDialect>(op.getDialect()); });
  auto store = is_costly ? dyn_cast<tile::StoreOp>(loop.getBody()->back()) : nullptr;
  if (!store || !store.getValue().getDefiningOp<arith::TruncFOp>() || store.getBuffer() != operand ||
      mlir::ShapedType::getNumElements(loop.getExtents()) != tile::buffer_type(operand).elements())
    return {};
  const bool is_alone = llvm::all_of(accesses(loop), [&](const Access& access) {
    return access.op == store || (!access.writes && access.root != operand);
  });
  return is_alone ? store : nullptr;
}

void split(tile::ParallelOp loop, tile::StoreOp store) {
  const Value operand = store.getBuffer();
  Operation* rounding = store.getValue().getDefiningOp();
  const Value exact = rounding->getOperand(0);
  const Value unrounded = tile::allocate_for(
      loop, tile::BufferType::get(shape_of(operand), exact.getType(), tile::Space::Fragment), operand,
      "_unrounded");
  set_layout(unrounded, layout_of(operand), "computed while a product still reads the last one");
  store.getValueMutable().assign(exact);
  store.getBufferMutable().assign(unrounded);
  OpBuilder builder(loop->getNextNode());
  tile::build_copy_loop(builder, loop.getLoc(), unrounded, operand)
      .setLayoutAttr(alloc_of(operand).getLayoutAttr());
}

}  // namespace

LogicalResult split_operand_loops(tile::KernelOp kernel) {
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    SmallVector<Value> operands;
    for (Operation& op : *loop.getBody()) {
      if (tile::is_asynchronous_product(&op)) operands.push_back(cast<tile::GemmOp>(op).getA());
      auto parallel = dyn_cast<tile::ParallelOp>(op);
      if (!parallel || operands.size() < 2 || !is_fragment(operands.back())) continue;
      if (const tile::StoreOp store = costly_operand_store(parallel, operands.back())) split(parallel, store);
    }
  }
  return success();
}

}  // namespace tlc
