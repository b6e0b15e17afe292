// Gives the updates of a fragment one form, however they were spelled. A loop that only scales or shifts the
// rows of a fragment joins the next loop, an element is stored once, a branch that fills it is a choice, and
// a row of an accumulator is divided by way of one reciprocal.
//
//   tl.parallel { s(i, j) *= scale }                    tl.parallel {
//   tl.parallel { scf.if hidden { s(i, j) = -inf } }  ->  s(i, j) = hidden ? -inf : s(i, j) * scale
//                                                       }
#include "compiler/infer/affine_chain.h"
#include "compiler/infer/loop_bodies.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

using tile::ParallelOp;
using tile::StoreOp;

auto statements_of(Block& block) {
  return llvm::make_filter_range(
      block, [](Operation& op) { return !mlir::isMemoryEffectFree(&op) && !isa<tile::LoadOp>(op); });
}

// The store of a branch that does nothing but set an element to a constant.
StoreOp as_fill(Operation* op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  if (!branch || !branch.getElseRegion().empty() ||
      !llvm::hasSingleElement(statements_of(*branch.thenBlock())))
    return nullptr;
  auto store = dyn_cast<StoreOp>(*statements_of(*branch.thenBlock()).begin());
  return store && mlir::matchPattern(store.getValue(), mlir::m_Constant()) ? store : nullptr;
}

// Replaces the branch by a store of its constant or of `otherwise`.
StoreOp fill_by_choice(scf::IfOp branch, StoreOp fill, Value otherwise) {
  OpBuilder builder(branch);
  const Value constant = builder.clone(*fill.getValue().getDefiningOp())->getResult(0);
  fill.getValueMutable().assign(
      arith::SelectOp::create(builder, branch.getLoc(), branch.getCondition(), constant, otherwise));
  fill->moveBefore(branch);
  branch.erase();
  return fill;
}

void store_once(ParallelOp loop) {
  DenseMap<Value, StoreOp> unread;
  for (Operation& op : llvm::make_early_inc_range(*loop.getBody())) {
    const SmallVector<Access> all = accesses(&op);
    const bool is_own = all.size() == 1 && is_own_element(all[0]);
    StoreOp earlier = is_own ? unread.lookup(all[0].root) : nullptr;
    auto store = dyn_cast<StoreOp>(op);
    if (earlier && isa<tile::LoadOp>(op)) {
      op.getResult(0).replaceAllUsesWith(earlier.getValue());
      op.erase();
      continue;
    }
    if (const StoreOp fill = as_fill(&op); earlier && fill)
      store = fill_by_choice(cast<scf::IfOp>(op), fill, earlier.getValue());
    for (const Access& access : all) unread.erase(access.root);
    if (!is_own || !store) continue;
    if (earlier) earlier.erase();
    unread[store.getBuffer()] = store;
  }
}

void share_reciprocals(ParallelOp loop) {
  for (arith::DivFOp quotient : loop.getOps<arith::DivFOp>()) {
    auto load = quotient.getLhs().getDefiningOp<tile::LoadOp>();
    if (load && quotient.getType().isF32() && loop.getExtents().size() > 1 &&
        is_accumulator(load.getBuffer()) && is_row_value(quotient.getRhs(), loop))
      quotient.setFastmath(arith::FastMathFlags::arcp);
  }
}

// The fragment whose rows the loop scales or shifts, if that is all that it does.
Value updated_by(ParallelOp loop) {
  auto statements = statements_of(*loop.getBody());
  auto store = llvm::hasSingleElement(statements) ? dyn_cast<StoreOp>(*statements.begin()) : nullptr;
  if (!store || !is_own_element(accesses(store).front()) || !is_accumulator(store.getBuffer())) return {};
  const AffineChain chain(store.getValue(), [&](Value value) { return is_row_value(value, loop); });
  auto load = chain.input.getDefiningOp<tile::LoadOp>();
  const bool is_in_place =
      load && load.getBuffer() == store.getBuffer() && is_own_element(accesses(load).front());
  return is_in_place ? store.getBuffer() : Value();
}

// The next statement, if it is a loop that can do the update of `fragment` on the way.
ParallelOp successor_of(ParallelOp update, Value fragment) {
  Operation* next = update->getNextNode();
  while (next != nullptr && next->getNumRegions() == 0 &&
         (mlir::isPure(next) || (isa<tile::LoadOp>(next) && !touches(next, fragment))))
    next = next->getNextNode();
  auto loop = llvm::dyn_cast_if_present<ParallelOp>(next);
  if (!loop || !writes(loop, fragment)) return nullptr;
  const bool agrees = llvm::all_of(accesses(loop), [&](const Access& access) {
    return access.root == fragment ? is_own_element(access) : !access.writes || !touches(update, access.root);
  });
  return agrees ? loop : nullptr;
}

}  // namespace

LogicalResult simplify_updates(tile::KernelOp kernel) {
  for (ParallelOp loop : all_in<ParallelOp>(kernel)) {
    store_once(loop);
    share_reciprocals(loop);
    const Value fragment = updated_by(loop);
    ParallelOp next = fragment ? successor_of(loop, fragment) : nullptr;
    if (!next) continue;
    mlir::IRMapping mapping;
    mapping.map(loop.getBody()->getArguments(), next.getBody()->getArguments());
    auto builder = OpBuilder::atBlockBegin(next.getBody());
    for (Operation& op : *loop.getBody()) builder.clone(op, mapping);
    loop.erase();
  }
  return success();
}

}  // namespace tlc
