// Sizes and indices are 64-bit, which a GPU emulates. This pass moves to 32 bits whatever provably fits,
// makes divisions of non-negative values unsigned or products with a reciprocal, and folds the comparisons
// that the bounds decide.
//
//   %i = arith.extsi %x : i32 to i64          %j32 = arith.addi %x, %c8 overflow<nsw> : i32
//   %j = arith.addi %i, %c8 : i64       ->    %j = arith.extsi %j32 : i32 to i64
#include "compiler/analysis/ranges.h"
#include "compiler/optimize/displacements.h"
#include "compiler/optimize/reciprocals.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

using arith::CmpIPredicate;

std::optional<bool> decide(CmpIPredicate predicate, Range a, Range b) {
  const bool is_unsigned = predicate >= CmpIPredicate::ult;
  if (is_unsigned && (a.low < 0 || b.low < 0)) return std::nullopt;
  auto less = [](Range x, Range y) {
    return x.high < y.low ? std::optional(true) : x.low >= y.high ? std::optional(false) : std::nullopt;
  };
  auto negated = [](std::optional<bool> known) { return known ? std::optional(!*known) : known; };
  switch (predicate) {
    case CmpIPredicate::slt:
    case CmpIPredicate::ult: return less(a, b);
    case CmpIPredicate::sgt:
    case CmpIPredicate::ugt: return less(b, a);
    case CmpIPredicate::sge:
    case CmpIPredicate::uge: return negated(less(a, b));
    case CmpIPredicate::sle:
    case CmpIPredicate::ule: return negated(less(b, a));
    default:
      return a.high < b.low || b.high < a.low ? std::optional(predicate == CmpIPredicate::ne) : std::nullopt;
  }
}

// The CUDA compiler does not know our bounds. It learns from such a guard that the loop runs, and would
// otherwise add a way round the loop that joins before the waits that follow it.
bool guards_loop(arith::CmpIOp compare) {
  return llvm::any_of(compare->getUsers(), [](Operation* user) {
    auto branch = dyn_cast<scf::IfOp>(user);
    return branch && llvm::any_of(branch.thenBlock()->getOps<scf::ForOp>(), [](scf::ForOp loop) {
             Operation* next = loop->getNextNode();
             auto wait = dyn_cast<thread::WaitOp>(isa<thread::ClockOp>(next) ? next->getNextNode() : next);
             return wait && wait.getQueue() == thread::Queue::Wgmma;
           });
  });
}

class Narrowing {
 public:
  explicit Narrowing(thread::KernelOp kernel) : code_(kernel.getLoc()), reciprocals_(kernel) {
    const DenseSet<Operation*> stay_wide = separate_displacements(kernel);
    // Bounds are taken first, while every operation is still the one that they were derived for.
    Ranges ranges;
    kernel.getBody()->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
      if (!stay_wide.contains(op)) ops_.push_back(op);
      for (const Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
        if (isa<mlir::IntegerType>(value.getType())) bounds_[value] = ranges.of(value);
    });
  }

  void run() {
    for (Operation* op : ops_) {
      code_.location = op->getLoc();
      code_.setInsertionPoint(op);
      if (auto loop = dyn_cast<scf::ForOp>(op)) narrow_loop(loop);
      const Value replacement = rewrite(op);
      if (!replacement) continue;
      const Range range = bounds_.at(op->getResult(0));
      bounds_.try_emplace(replacement, range);
      op->getResult(0).replaceAllUsesWith(replacement);
      replaced_.push_back(op);
    }
    for (Operation* op : replaced_) op->erase();
  }

 private:
  [[nodiscard]] bool fits(Value value) const { return bounds_.at(value).fits_i32(); }
  Value narrow(Value value) {
    return value.getType().isInteger(64) ? Value(code_.integer(value).to_i32()) : value;
  }

  void narrow_loop(scf::ForOp loop) {
    Value index = loop.getInductionVar();
    if (!index.getType().isInteger(64) || !fits(loop.getLowerBound()) || !fits(loop.getUpperBound()) ||
        !fits(loop.getStep()) ||
        bounds_.at(loop.getUpperBound()).high + bounds_.at(loop.getStep()).high > INT32_MAX)
      return;
    for (mlir::OpOperand& bound : loop->getOpOperands().take_front(3)) bound.set(narrow(bound.get()));
    index.setType(code_.getI32Type());
    code_.setInsertionPointToStart(loop.getBody());
    const Value wide = code_.make<arith::ExtSIOp>(code_.getI64Type(), index);
    index.replaceAllUsesExcept(wide, wide.getDefiningOp());
    const Range range = bounds_.lookup(index);
    bounds_[wide] = range;
  }

  Value rewrite(Operation* op) {
    if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
             arith::RemUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp, arith::MinSIOp, arith::MaxSIOp,
             arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp, arith::CmpIOp>(op))
      return {};
    const Value a = op->getOperands().drop_back().back();
    const Value b = op->getOperands().back();
    if (!a.getType().isInteger(64) && !a.getType().isInteger(32)) return {};
    if (auto compare = dyn_cast<arith::CmpIOp>(op); compare && !guards_loop(compare)) {
      if (const std::optional<bool> known = decide(compare.getPredicate(), bounds_.at(a), bounds_.at(b)))
        return code_.boolean(*known);
    }
    const bool natural = bounds_.at(a).low >= 0 && bounds_.at(b).low >= 0;
    const bool narrows =
        fits(a) && fits(b) && fits(op->getResult(0)) && (natural || !isa<arith::DivUIOp, arith::RemUIOp>(op));
    const Value computed = recompute(op, natural, narrows);
    return computed && computed.getType() != op->getResult(0).getType()
               ? Value(code_.integer(computed).to_i64())
               : computed;
  }

  Value recompute(Operation* op, bool natural, bool narrows) {
    const bool is_wide = op->getOperands().back().getType().isInteger(64);
    const bool divides =
        natural && (isa<arith::DivSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp, arith::RemSIOp>(op) ||
                    (narrows && isa<arith::DivUIOp, arith::RemUIOp>(op)));
    if (!divides && !(narrows && is_wide)) return {};
    const SmallVector<Value> operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return narrows ? narrow(operand) : operand; });
    if (divides) {
      const Int a = code_.integer(operands[0]);
      // Two non-negative values cannot overflow an unsigned sum.
      if (isa<arith::CeilDivSIOp>(op)) return (a + (code_.integer(operands[1]) - 1)) / operands[1];
      const bool is_remainder = isa<arith::RemSIOp, arith::RemUIOp>(op);
      if (!narrows || mlir::getConstantIntValue(operands[1]))
        return is_remainder ? a % operands[1] : a / operands[1];
      const Int quotient = reciprocals_.divide(code_, a, operands[1]);
      return is_remainder ? a - quotient * operands[1] : quotient;
    }
    Operation* copy = code_.insert(op->clone());
    copy->setOperands(operands);
    if (!isa<arith::CmpIOp>(op)) copy->getResult(0).setType(code_.getI32Type());
    if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
      copy->setAttr("overflowFlags",
                    arith::IntegerOverflowFlagsAttr::get(op->getContext(), arith::IntegerOverflowFlags::nsw));
    return copy->getResult(0);
  }

  Code code_;
  Reciprocals reciprocals_;
  std::vector<Operation*> ops_;
  std::vector<Operation*> replaced_;
  DenseMap<Value, Range> bounds_;
};

}  // namespace

LogicalResult narrow_integers(thread::KernelOp kernel) {
  if (kernel.getNarrowIndices().value_or(true)) {
    if (kernel->getParentOfType<tile::ProgramOp>().getWide())
      remark(kernel.getLoc(), "narrow_indices")
          << "indices that follow sizes have 64 bits: a size needs more than 28";
    Narrowing(kernel).run();
  }
  kernel.walk([](thread::AssumeOp assume) {
    assume.replaceAllUsesWith(assume.getValue());
    assume.erase();
  });
  return success();
}

}  // namespace tlc
