// Tests a mask once for a whole tile, so that only the tiles that it cuts pay for it. A mask is a choice
// between a value and a constant, or a branch, on a condition that is linear in the loop's indices.
//
//   tl.parallel [128, 128] {                        scf.if !(n + 127 <= m) {
//     s(i, j) = n + j <= m + i ? s(i, j) : -inf  ->   tl.parallel [128, 128] { ... }
//   }                                               }
//
// If the loop does more than mask, the other branch gets a copy of it without the mask.
#include "compiler/analysis/accesses.h"
#include "compiler/analysis/prover.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

// Smaller loops cost less than the branch.
constexpr int64_t kLeastElements = 256;

// The outcome of an operation's condition that leaves an element unmasked, if the operation is a mask.
std::optional<bool> unmasked_outcome(Operation* op) {
  if (auto branch = dyn_cast<scf::IfOp>(op); branch && branch.getElseRegion().empty()) {
    const bool fills = llvm::all_of(branch.thenBlock()->without_terminator(), [](Operation& nested) {
      auto store = dyn_cast<tile::StoreOp>(nested);
      return store ? mlir::matchPattern(store.getValue(), mlir::m_Constant())
                   : isa<arith::ConstantOp>(nested);
    });
    if (fills) return false;
    // A branch that differs along a row breaks up the vectors of the accesses in it.
    const bool breaks_vectors =
        depends_on(branch.getCondition(), op->getBlock()->getArguments().back()) &&
        llvm::any_of(accesses(op), [](const Access& access) { return is_global(access.root); });
    return breaks_vectors ? std::optional(true) : std::nullopt;
  }
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    if (mlir::matchPattern(select.getFalseValue(), mlir::m_Constant())) return true;
    if (mlir::matchPattern(select.getTrueValue(), mlir::m_Constant())) return false;
  }
  return std::nullopt;
}

// Erases what the loop no longer needs, and the loop itself if it only stores what it has loaded.
void tidy(tile::ParallelOp loop) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  const SmallVector<Access> all = accesses(loop);
  const bool is_identity = llvm::hasNItems(*loop.getBody(), 2) && all.size() == 2 &&
                           all[0].buffer == all[1].buffer && isa<tile::LoadOp>(all[0].op) &&
                           isa<tile::StoreOp>(all[1].op) &&
                           all[1].op->getOperand(0) == all[0].op->getResult(0) &&
                           llvm::equal(indices_of(all[0].op), indices_of(all[1].op));
  if (is_identity || loop.getBody()->empty()) loop.erase();
}

void guard(tile::ParallelOp loop) {
  tile::hoist_invariants(loop);
  Prover prover(loop, loop.getBody(), loop.getExtents());
  Value unmasked;
  SmallVector<std::pair<Operation*, bool>> masks;
  for (Operation& op : *loop.getBody()) {
    const std::optional<bool> outcome = unmasked_outcome(&op);
    if (!outcome || op.getOperand(0).getParentBlock() != loop.getBody()) continue;
    if (const Value proof = prover.always(op.getOperand(0), *outcome)) {
      unmasked = unmasked ? prover.both(unmasked, proof) : proof;
      masks.emplace_back(&op, *outcome);
    }
  }
  if (masks.empty()) return;
  OpBuilder builder(loop);
  auto branch = scf::IfOp::create(builder, loop.getLoc(), unmasked, true);
  mlir::IRMapping mapping;
  auto fast = cast<tile::ParallelOp>(branch.getThenBodyBuilder().clone(*loop, mapping));
  loop->moveBefore(branch.elseYield());
  for (auto [original, outcome] : masks) {
    Operation* mask = mapping.lookup(original);
    if (isa<arith::SelectOp>(mask)) mask->getResult(0).replaceAllUsesWith(mask->getOperand(outcome ? 1 : 2));
    if (auto kept = dyn_cast<scf::IfOp>(mask); kept && outcome) {
      kept.thenYield().erase();
      mask->getBlock()->getOperations().splice(mask->getIterator(), kept.thenBlock()->getOperations());
    }
    mask->erase();
  }
  tidy(fast);
}

}  // namespace

LogicalResult guard_masks(tile::KernelOp kernel) {
  for (tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel))
    if (kernel.getGuardMasks().value_or(mlir::ShapedType::getNumElements(loop.getExtents()) >=
                                        kLeastElements))
      guard(loop);
  return success();
}

}  // namespace tlc
