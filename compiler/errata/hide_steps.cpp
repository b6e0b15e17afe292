// NVRTC turns a value that grows by a run-time step in each turn of a loop into a running sum. If a branch
// uses such a value, it can add a constant to it twice. A step that seems to change is left alone.
//
//   scf.for %i { %i * %pitch;  scf.if ... }   ->   scf.for %i { %i * (thread.opaque %pitch);  scf.if ... }
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

using thread::copies_of;

bool is_constant(Value value) { return mlir::matchPattern(value, mlir::m_Constant()); }

bool stays_a_loop(Operation* op) { return isa<scf::ForOp, scf::WhileOp>(op) && copies_of(op) != 0; }

// NVRTC makes running sums only in innermost loops. It may remove a loop whose bounds it knows.
bool may_be_innermost(Operation* loop) {
  const mlir::WalkResult walk = loop->walk([&](Operation* inner) {
    auto counted = dyn_cast<scf::ForOp>(inner);
    const bool remains =
        inner != loop && counted && stays_a_loop(inner) && !is_constant(counted.getUpperBound());
    return remains ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  });
  return !walk.wasInterrupted();
}

class Loop {
 public:
  explicit Loop(Operation* op) : op_(op) {}

  // Whether the value is the same in every turn, once inner loops are unrolled.
  [[nodiscard]] bool is_fixed(Value start) const {
    llvm::SetVector<Value> values;
    values.insert(start);
    for (size_t next = 0; next < values.size(); ++next) {
      Operation* source = values[next].getDefiningOp();
      Operation* owner = Value(values[next]).getParentRegion()->getParentOp();
      if (!op_->isAncestor(owner)) continue;
      if (source == nullptr ? stays_a_loop(owner) : !mlir::isPure(source)) return false;
      if (source != nullptr) values.insert_range(source->getOperands());
    }
    return true;
  }

  // Whether the value may grow evenly from turn to turn.
  [[nodiscard]] bool counts(Value start) const {
    llvm::SetVector<Value> values;
    values.insert(start);
    for (size_t next = 0; next < values.size(); ++next) {
      if (is_carried(values[next])) return true;
      Operation* source = values[next].getDefiningOp();
      if (source != nullptr && op_->isProperAncestor(source) && is_linear(source))
        values.insert_range(source->getOperands());
    }
    return false;
  }

  // Whether a branch in the loop uses a linear function of the value.
  [[nodiscard]] bool reaches_a_branch(Value start) const {
    llvm::SetVector<Value> values;
    values.insert(start);
    for (size_t next = 0; next < values.size(); ++next) {
      for (Operation* user : values[next].getUsers()) {
        if (is_linear(user))
          values.insert(user->getResult(0));
        else if (is_in_branch(user))
          return true;
      }
    }
    return false;
  }

  [[nodiscard]] bool is_carried(Value value) const {
    if (isa<mlir::BlockArgument>(value)) return value.getParentRegion()->getParentOp() == op_;
    return value.getDefiningOp<thread::GetOp>() && op_->isProperAncestor(value.getDefiningOp());
  }

  [[nodiscard]] bool has_a_branch() const { return contains<scf::IfOp>(op_); }

 private:
  [[nodiscard]] bool is_in_branch(Operation* op) const {
    auto branch = op->getParentOfType<scf::IfOp>();
    return branch && op_->isProperAncestor(branch);
  }

  // In one of several copies of a loop's body, so is a division by a constant.
  [[nodiscard]] bool is_linear(Operation* op) const {
    if (isa<arith::DivUIOp, arith::DivSIOp, arith::FloorDivSIOp, arith::ShRUIOp, arith::ShRSIOp>(op))
      return copies_of(op_) > 1 && is_constant(op->getOperand(1));
    return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp, arith::ExtSIOp, arith::ExtUIOp,
               arith::TruncIOp>(op);
  }

  Operation* op_;
};

// The operand of a loop, or of arithmetic in one, that is such a step. Null if none is.
Value step_to_hide(Operation* op) {
  if (auto counted = dyn_cast<scf::ForOp>(op)) {
    if (stays_a_loop(op) && !is_constant(counted.getStep()) && may_be_innermost(op) &&
        Loop(op).reaches_a_branch(counted.getInductionVar()))
      return counted.getStep();
    return {};
  }
  const bool is_sum = isa<arith::AddIOp, arith::SubIOp>(op);
  if (!is_sum && !isa<arith::MulIOp, arith::ShLIOp>(op)) return {};
  Operation* around = op->getParentOp();
  while (around != nullptr && !stays_a_loop(around)) around = around->getParentOp();
  if (around == nullptr) return {};
  const Loop loop(around);
  // A sum has a step only if it is kept for the next turn.
  if (is_sum && llvm::none_of(op->getUsers(), llvm::IsaPred<thread::SetOp, scf::YieldOp>)) return {};
  for (const int side : {0, 1}) {
    const Value step = op->getOperand(side);
    const Value other = op->getOperand(1 - side);
    if (is_constant(step) || !loop.counts(other) || !loop.is_fixed(step)) continue;
    if (is_sum ? loop.has_a_branch() : loop.reaches_a_branch(op->getResult(0)))
      return may_be_innermost(around) ? step : Value();
  }
  return {};
}

}  // namespace

LogicalResult hide_steps(thread::KernelOp kernel) {
  SmallVector<std::pair<Operation*, Value>> steps;
  kernel.walk([&](Operation* op) {
    if (const Value step = step_to_hide(op)) steps.emplace_back(op, step);
  });
  for (const auto& [op, step] : steps) {
    OpBuilder builder(op);
    if (isa<scf::ForOp>(op))
      op->setAttr(thread::kOpaqueStep, builder.getUnitAttr());
    else
      op->replaceUsesOfWith(step, thread::OpaqueOp::create(builder, op->getLoc(), step));
  }
  return success();
}

}  // namespace tlc
