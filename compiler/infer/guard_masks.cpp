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
#include "compiler/infer/loop_bodies.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

// Smaller loops cost less than the branch.
constexpr int64_t kLeastElements = 256;

// Whether every use leaves its other operand as it is, if the choice gives this value.
bool is_neutral(Value value, arith::SelectOp choice) {
  return llvm::all_of(choice->getUses(), [&](mlir::OpOperand& use) {
    Operation* user = use.getOwner();
    if (isa<arith::MulFOp>(user) || (isa<math::FmaOp>(user) && use.getOperandNumber() < 2))
      return mlir::matchPattern(value, mlir::m_OneFloat());
    return isa<arith::AddFOp, arith::SubFOp, math::FmaOp>(user) &&
           mlir::matchPattern(value, mlir::m_AnyZeroFloat());
  });
}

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
    const bool hides_if_true = mlir::matchPattern(select.getTrueValue(), mlir::m_Constant());
    if (hides_if_true && is_neutral(select.getFalseValue(), select)) return false;
    if (mlir::matchPattern(select.getFalseValue(), mlir::m_Constant())) return true;
    if (hides_if_true) return false;
  }
  return std::nullopt;
}

// What is proved of a loop's conditions. Of one that must hold in several parts, some may be.
class Proofs {
 public:
  explicit Proofs(tile::ParallelOp loop) : body_(loop.getBody()), prover_(loop, body_, loop.getExtents()) {}

  void add(Value condition, bool outcome) {
    if (condition.getParentBlock() != body_ || !tried_.insert(condition).second) return;
    Operation* op = condition.getDefiningOp();
    if (const Value proof = prover_.always(condition, outcome)) {
      all_hold = all_hold ? prover_.both(all_hold, proof) : proof;
      outcomes.emplace_back(condition, outcome);
    } else if (outcome ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op)) {
      for (const Value part : op->getOperands()) add(part, outcome);
    } else if (isa<arith::XOrIOp>(op) && mlir::matchPattern(op->getOperand(1), mlir::m_One())) {
      add(op->getOperand(0), !outcome);
    } else if (isa<arith::CmpIOp>(op)) {
      unproved.push_back(condition);
    }
  }

  Value all_hold;
  SmallVector<std::pair<Value, bool>> outcomes;
  SmallVector<Value> unproved;  // of the comparisons of integers

 private:
  Block* body_;
  Prover prover_;
  DenseSet<Value> tried_;
};

// Does without a condition whose outcome is known.
void settle(Value condition, bool outcome) {
  const llvm::SetVector<Operation*> users(llvm::from_range,
                                          llvm::make_filter_range(condition.getUsers(), [&](Operation* user) {
                                            return user->getBlock() == condition.getParentBlock();
                                          }));
  for (Operation* user : users) {
    if (isa<arith::SelectOp>(user) && user->getOperand(0) == condition)
      user->getResult(0).replaceAllUsesWith(user->getOperand(outcome ? 1 : 2));
    if (outcome ? isa<arith::AndIOp>(user) : isa<arith::OrIOp>(user))
      user->getResult(0).replaceAllUsesWith(user->getOperand(user->getOperand(0) == condition ? 1 : 0));
    auto branch = dyn_cast<scf::IfOp>(user);
    if (!branch || !branch.getElseRegion().empty()) continue;
    branch.thenYield().erase();
    if (outcome)
      user->getBlock()->getOperations().splice(user->getIterator(), branch.thenBlock()->getOperations());
    branch.erase();
  }
}

void guard(tile::ParallelOp loop) {
  tile::hoist_invariants(loop);
  Proofs proofs(loop);
  for (Operation& op : *loop.getBody())
    if (const std::optional<bool> outcome = unmasked_outcome(&op)) proofs.add(op.getOperand(0), *outcome);
  for (const Value condition : proofs.unproved)
    remark(condition.getLoc(), "guard_masks")
        << "every tile evaluates this mask: it is no linear comparison of the loop's indices";
  if (!proofs.all_hold) return;
  OpBuilder builder(loop);
  auto branch = scf::IfOp::create(builder, loop.getLoc(), proofs.all_hold, true);
  mlir::IRMapping mapping;
  auto fast = cast<tile::ParallelOp>(branch.getThenBodyBuilder().clone(*loop, mapping));
  loop->moveBefore(branch.elseYield());
  for (const auto& [condition, outcome] : proofs.outcomes) settle(mapping.lookup(condition), outcome);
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
