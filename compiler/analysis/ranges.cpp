#include "compiler/analysis/ranges.h"

#include "compiler/analysis/linear.h"
#include "compiler/target/target.h"
#include "compiler/thread/ops.h"
#include "compiler/tile/schedule_ops.h"

namespace tlc {
namespace {

using Wide = __int128;

Range any_of(Type type) {
  if (!isa<mlir::IntegerType>(type)) return {INT64_MIN, INT64_MAX};
  const unsigned width = type.getIntOrFloatBitWidth();
  return width == 1 ? Range{0, 1} : Range{llvm::minIntN(width), llvm::maxIntN(width)};
}

// A loop that runs has not chosen an end at which it is empty.
Value end_if_running(scf::ForOp loop) {
  auto choice = loop.getUpperBound().getDefiningOp<arith::SelectOp>();
  const std::optional<int64_t> other =
      choice ? mlir::getConstantIntValue(choice.getFalseValue()) : std::nullopt;
  const std::optional<int64_t> start = mlir::getConstantIntValue(loop.getLowerBound());
  return other && start && *other <= *start ? choice.getTrueValue() : loop.getUpperBound();
}

// The exclusive upper bound of a grid index or loop index, if `value` is one.
Value bound_of(Value value) {
  if (scf::ForOp loop = scf::getForInductionVarOwner(value)) return end_if_running(loop);
  auto argument = dyn_cast<mlir::BlockArgument>(value);
  if (!argument) return {};
  Operation* owner = argument.getOwner()->getParentOp();
  if (isa<tile::PointsOp>(owner)) owner = owner->getParentOfType<tile::KernelOp>();
  auto kernel = dyn_cast<tile::KernelOp>(owner);
  return kernel ? kernel.getGrid()[argument.getArgNumber()] : Value();
}

// The b of `a - floordiv(a, b) * b`.
Value modulus_of(arith::SubIOp difference) {
  auto product = difference.getRhs().getDefiningOp<arith::MulIOp>();
  auto quotient = product ? product.getLhs().getDefiningOp<arith::FloorDivSIOp>() : nullptr;
  const bool matches =
      quotient && quotient.getLhs() == difference.getLhs() && quotient.getRhs() == product.getRhs();
  return matches ? product.getRhs() : Value();
}

// An empty tensor has no contiguous dimension, and so gets code of its own.
bool is_extent_of_nonempty_tensor(Operation* size) {
  return llvm::any_of(size->getUsers(), [](Operation* user) {
    auto tensor = dyn_cast<tile::TensorOp>(user);
    return tensor && tensor.getContiguousDimAttr() && tensor.getContiguousDimAttr().getInt() >= 0;
  });
}

mlir::ConstantIntRanges to_mlir(Range range, Type type) {
  const auto bits = [&](int64_t value) {
    return llvm::APInt(type.getIntOrFloatBitWidth(), value, /*isSigned=*/!type.isInteger(1));
  };
  return type.isInteger(1) ? mlir::ConstantIntRanges::fromUnsigned(bits(range.low), bits(range.high))
                           : mlir::ConstantIntRanges::fromSigned(bits(range.low), bits(range.high));
}

bool divides(Operation* op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp, arith::RemSIOp,
             arith::RemUIOp>(op);
}

Range infer(mlir::InferIntRangeInterface op, llvm::MutableArrayRef<Range> operands) {
  // A zero divisor is a fault of the program, so it need not be bounded.
  if (divides(op) && operands[1].low == 0) operands[1] = {1, std::max<int64_t>(operands[1].high, 1)};
  const Type type = op->getResult(0).getType();
  SmallVector<mlir::ConstantIntRanges> ranges;
  for (const auto [range, operand] : llvm::zip_equal(operands, op->getOperands()))
    ranges.push_back(to_mlir(range, operand.getType()));
  Range result = any_of(type);
  op.inferResultRanges(ranges, [&](Value, const mlir::ConstantIntRanges& found) {
    result = {found.smin().getSExtValue(), found.smax().getSExtValue()};
  });
  return result;
}

// Of a condition whose operands each have one value.
std::optional<bool> outcome(Operation* op, Ranges& ranges) {
  if (!isa<arith::CmpIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) return std::nullopt;
  const Range a = ranges.of(op->getOperand(0));
  const Range b = ranges.of(op->getOperand(1));
  if (a.low != a.high || b.low != b.high) return std::nullopt;
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return arith::applyCmpPredicate(comparison.getPredicate(), llvm::APInt(64, a.low, true),
                                    llvm::APInt(64, b.low, true));
  return (isa<arith::AndIOp>(op)  ? a.low & b.low
          : isa<arith::OrIOp>(op) ? a.low | b.low
                                  : a.low ^ b.low) != 0;
}

}  // namespace

Range Ranges::of(Value value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  Range range = any_of(value.getType());
  if (isa<mlir::IntegerType>(value.getType())) {
    Operation* op = value.getDefiningOp();
    if (op == nullptr)
      range = of_argument(cast<mlir::BlockArgument>(value));
    else if (op->getNumResults() == 1)
      range = of_result(op);
  }
  return known_[value] = range;
}

Range Ranges::of_argument(mlir::BlockArgument argument) {
  if (auto loop = dyn_cast<tile::ParallelOp>(argument.getOwner()->getParentOp()))
    return {0, loop.getExtents()[argument.getArgNumber()] - 1};
  if (auto gather = dyn_cast<tile::GatherOp>(argument.getOwner()->getParentOp()))
    return {0, tile::buffer_type(gather).getShape()[argument.getArgNumber()] - 1};
  const Value bound = bound_of(argument);
  if (!bound) return any_of(argument.getType());
  const int64_t end = of(bound).high;
  scf::ForOp loop = scf::getForInductionVarOwner(argument);
  const int64_t low = loop ? of(loop.getLowerBound()).low : 0;
  return {low, end > low ? (loop ? end : std::min(end, kMaxGridBlocks)) - 1 : low};
}

Range Ranges::of_result(Operation* op) {
  const Type type = op->getResult(0).getType();
  if (const std::optional<int64_t> constant = mlir::getConstantIntValue(op->getResult(0)))
    return type.isInteger(1) ? Range{*constant & 1, *constant & 1} : Range{*constant, *constant};
  if (auto assume = dyn_cast<thread::AssumeOp>(op))
    return {assume.getLowAttr().getInt(), assume.getHighAttr().getInt()};
  if (auto size = dyn_cast<tile::SizeOp>(op); size && at_examples_ && size.getExample())
    return {size.getExampleAttr().getInt(), size.getExampleAttr().getInt()};
  if (isa<tile::ClusterRankOp>(op)) return {0, kMaxClusterBlocks - 1};
  if (isa<tile::SizeOp>(op))
    return {is_extent_of_nonempty_tensor(op) ? 1 : 0,
            op->getParentOfType<tile::ProgramOp>().getWide() ? INT64_MAX : kNarrowSizeLimit};
  if (auto difference = dyn_cast<arith::SubIOp>(op)) {
    if (const Value modulus = modulus_of(difference); modulus && of(modulus).low >= 0)
      return {0, std::max<int64_t>(of(modulus).high - 1, 0)};
  }
  if (at_examples_ && type.isInteger(1)) {
    if (const std::optional<bool> holds = outcome(op, *this)) return {*holds ? 1 : 0, *holds ? 1 : 0};
  }
  if (isa<arith::SelectOp>(op)) {
    if (const Range which = at_examples_ ? of(op->getOperand(0)) : Range{0, 1}; which.low == which.high)
      return of(op->getOperand(which.low != 0 ? 1 : 2));
    const Range a = of(op->getOperand(1));
    const Range b = of(op->getOperand(2));
    return {std::min(a.low, b.low), std::max(a.high, b.high)};
  }
  auto arithmetic = dyn_cast<mlir::InferIntRangeInterface>(op);
  if (arithmetic && !type.isInteger(1) &&
      llvm::all_of(op->getOperandTypes(), llvm::IsaPred<mlir::IntegerType>)) {
    SmallVector<Range> operands =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) { return of(operand); });
    return infer(arithmetic, operands);
  }
  return any_of(type);
}

Ranges::Ranges(const DenseMap<Value, int64_t>& given) : at_examples_(true) {
  for (const auto& [value, number] : given) known_[value] = {number, number};
}

std::optional<int64_t> Ranges::typical(Value value) {
  const Range range = Ranges(DenseMap<Value, int64_t>()).of(value);
  return range.low == range.high ? std::optional(range.low) : std::nullopt;
}

bool Ranges::is_nonnegative(Value value) { return of(value).low >= 0 || is_nonnegative(Linear::of(value)); }

bool Ranges::is_nonnegative(const Linear& original) {
  // A linear form knows nothing of wrapping.
  const auto is_exact = [&](Value value) {
    return of(value).high < INT64_MAX ||
           !llvm::isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(value.getDefiningOp());
  };
  Linear least = original;
  for (auto [term, coefficient] : original.terms) {
    const Value bound = bound_of(term);
    if (coefficient > 0 || !bound || !is_exact(bound)) continue;
    least.terms[term] -= coefficient;
    least.add(Linear::of(bound), coefficient);
    least.constant -= coefficient;
  }
  // c * ceildiv(a, c) is less than a + c.
  for (const auto& [term, coefficient] : llvm::to_vector(least.terms)) {
    auto quotient = term.getDefiningOp<arith::CeilDivSIOp>();
    const int64_t divisor = quotient ? mlir::getConstantIntValue(quotient.getRhs()).value_or(0) : 0;
    if (divisor <= 1 || coefficient != -divisor || !is_exact(quotient.getLhs())) continue;
    least.take(term);
    least.add(Linear::of(quotient.getLhs()), -1);
    least.constant -= divisor - 1;
  }
  Wide low = least.constant;
  for (auto [term, coefficient] : least.terms)
    low += Wide{coefficient} * (coefficient > 0 ? of(term).low : of(term).high);
  return low >= 0;
}

}  // namespace tlc
