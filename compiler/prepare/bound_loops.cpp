// A linear condition on a loop's index that skips whole iterations becomes a bound of the loop. Later passes
// then know how long the loop is, and find its statements directly in it.
//
//   for i in 0..n { if 64 * i <= last { body } }   ->   for i in 0..min(n, last / 64 + 1) { body }
#include "compiler/analysis/ranges.h"
#include "compiler/passes.h"
#include "compiler/prepare/skipping.h"
#include "compiler/tile/placement.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace tlc {
namespace {

// A linear form knows nothing of wrapping.
bool is_exact(const Linear& form) {
  constexpr double kLargest = 0x1p60;
  Ranges ranges;
  double most = std::abs(static_cast<double>(form.constant));
  for (const auto [term, coefficient] : form.terms) {
    const Range range = ranges.of(term);
    most += std::abs(static_cast<double>(coefficient)) *
            std::max(-static_cast<double>(range.low), static_cast<double>(range.high));
  }
  return most < kLargest;
}

// A form that is negative just where the comparison fails.
std::optional<Linear> margin_of(arith::CmpIOp comparison) {
  using enum arith::CmpIPredicate;
  const arith::CmpIPredicate kind = comparison.getPredicate();
  if (!llvm::is_contained({slt, sle, sgt, sge}, kind) || !comparison.getLhs().getType().isInteger(64))
    return std::nullopt;
  const bool is_less = kind == slt || kind == sle;
  Linear margin = Linear::of(comparison->getOperand(is_less ? 1 : 0));
  const Linear lesser = Linear::of(comparison->getOperand(is_less ? 0 : 1));
  if (!is_exact(margin) || !is_exact(lesser)) return std::nullopt;
  margin.add(lesser, -1);
  if (kind == slt || kind == sgt) --margin.constant;
  return margin;
}

// Gives what is left of the condition, or null if the bounds now say it all.
Value absorb(scf::ForOp loop, Value condition) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>()) {
    const Value a = absorb(loop, both.getLhs());
    const Value b = absorb(loop, both.getRhs());
    if (a == both.getLhs() && b == both.getRhs()) return condition;
    OpBuilder builder(both);
    return !a ? b : !b ? a : arith::AndIOp::create(builder, both.getLoc(), a, b);
  }
  auto comparison = condition.getDefiningOp<arith::CmpIOp>();
  std::optional<Linear> rest = comparison ? margin_of(comparison) : std::nullopt;
  const int64_t slope = rest ? rest->take(loop.getInductionVar()) : 0;
  if (slope == 0 ||
      !llvm::all_of(rest->terms.keys(), [&](Value term) { return loop.isDefinedOutsideOfLoop(term); }))
    return condition;

  OpBuilder builder(loop);
  const Location location = condition.getLoc();
  const auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, location, value, 64);
  };
  const Value steps = builder.createOrFold<arith::FloorDivSIOp>(location, rest->build(builder, location),
                                                                constant(std::abs(slope)));
  if (slope > 0)
    loop.setLowerBound(builder.createOrFold<arith::MaxSIOp>(
        location, loop.getLowerBound(), builder.createOrFold<arith::SubIOp>(location, constant(0), steps)));
  else
    loop.setUpperBound(builder.createOrFold<arith::MinSIOp>(
        location, loop.getUpperBound(), builder.createOrFold<arith::AddIOp>(location, steps, constant(1))));
  return nullptr;
}

}  // namespace

LogicalResult bound_loops(tile::KernelOp kernel) {
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    scf::IfOp branch = skipping_branch(loop);
    // Loops of elements are unrolled, which needs constant bounds.
    if (!branch || !mlir::isOneInteger(loop.getStep()) || has_explicit_schedule(loop) ||
        loop->getParentOfType<tile::ParallelOp>())
      continue;
    mlir::moveLoopInvariantCode(loop);
    if (const Value left = absorb(loop, branch.getCondition())) {
      branch.getConditionMutable().assign(left);
      continue;
    }
    branch.thenYield().erase();
    loop.getBody()->getOperations().splice(branch->getIterator(), branch.thenBlock()->getOperations());
    branch.erase();
  }
  return success();
}

}  // namespace tlc
