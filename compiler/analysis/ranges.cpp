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

// The hull of `values`, or all of `type` if one of them would wrap.
Range hull(std::initializer_list<Wide> values, Type type) {
  const Range all = any_of(type);
  const auto [low, high] = std::minmax(values);
  return low < all.low || high > all.high ? all
                                          : Range{static_cast<int64_t>(low), static_cast<int64_t>(high)};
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

// A zero divisor is a fault of the program, so it need not be bounded.
Range quotient_range(Operation* op, Range a, Range b) {
  const Type type = op->getResult(0).getType();
  if (b.low < 0 || (isa<arith::DivUIOp>(op) && a.low < 0)) return any_of(type);
  auto divide = [&](int64_t x, int64_t y) -> Wide {
    y = std::max<int64_t>(y, 1);
    if (isa<arith::CeilDivSIOp>(op)) return llvm::divideCeilSigned(x, y);
    return isa<arith::FloorDivSIOp>(op) ? llvm::divideFloorSigned(x, y) : x / y;
  };
  return hull({divide(a.low, b.low), divide(a.low, b.high), divide(a.high, b.low), divide(a.high, b.high)},
              type);
}

Range binary_range(Operation* op, Range a, Range b) {
  const Type type = op->getResult(0).getType();
  const Wide a_low = a.low;
  const Wide a_high = a.high;
  const bool natural = a.low >= 0 && b.low >= 0;
  if (type.isInteger(1)) return any_of(type);
  if (isa<arith::AddIOp>(op)) return hull({a_low + b.low, a_high + b.high}, type);
  if (isa<arith::SubIOp>(op)) return hull({a_low - b.high, a_high - b.low}, type);
  if (isa<arith::MulIOp>(op))
    return hull({a_low * b.low, a_low * b.high, a_high * b.low, a_high * b.high}, type);
  if (isa<arith::MinSIOp>(op)) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (isa<arith::MaxSIOp>(op)) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(op))
    return quotient_range(op, a, b);
  if (isa<arith::RemUIOp, arith::RemSIOp>(op) && natural)
    return {0, std::clamp<int64_t>(b.high - 1, 0, a.high)};
  if (isa<arith::AndIOp>(op) && (a.low >= 0 || b.low >= 0))
    return {0, std::min(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX)};
  if (isa<arith::OrIOp, arith::XOrIOp>(op) && natural) return hull({0, a_high + b.high}, type);
  if (isa<arith::ShRSIOp, arith::ShRUIOp>(op) && natural) return {0, a.high};
  return any_of(type);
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
  if (isa<arith::SelectOp>(op)) {
    const Range a = of(op->getOperand(1));
    const Range b = of(op->getOperand(2));
    return {std::min(a.low, b.low), std::max(a.high, b.high)};
  }
  if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op)) {
    const Range source = of(op->getOperand(0));
    const unsigned width = op->getOperand(0).getType().getIntOrFloatBitWidth();
    if (isa<arith::ExtSIOp>(op) && width == 1) return {-1, 0};
    if (isa<arith::ExtUIOp>(op) && source.low < 0) return {0, static_cast<int64_t>(llvm::maxUIntN(width))};
    return hull({source.low, source.high}, type);
  }
  if (op->getNumOperands() == 2 && isa<arith::ArithDialect>(op->getDialect()))
    return binary_range(op, of(op->getOperand(0)), of(op->getOperand(1)));
  return any_of(type);
}

std::optional<int64_t> Ranges::typical(Value value) {
  Ranges ranges;
  ranges.at_examples_ = true;
  const Range range = ranges.of(value);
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
