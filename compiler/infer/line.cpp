#include "compiler/infer/line.h"

namespace tlc {
namespace {

// The rounding of a shift up to this is about that of an accumulator that it cancels.
constexpr float kMostShift = 96;
// Within this factor of 1, no slope on the way lets a product overflow or vanish that would have mattered.
constexpr float kMostSlope = 0x1p40F;

}  // namespace

void Line::follow(const AffineChain& chain, const mlir::IRMapping& mapping) {
  for (mlir::OpOperand* step : chain.steps) {
    Operation* op = step->getOwner();
    const unsigned side = step->getOperandNumber();
    const auto operand = [&](unsigned number) { return mapping.lookupOrDefault(op->getOperand(number)); };
    if (isa<arith::NegFOp>(op) || (isa<arith::SubFOp>(op) && side == 1)) multiply(constant(-1));
    if (isa<arith::MulFOp, math::FmaOp>(op) && side < 2) multiply(operand(1 - side));
    if (isa<arith::DivFOp>(op)) multiply(make<arith::DivFOp>(constant(1), operand(1)));
    if (isa<math::FmaOp>(op)) add(side < 2 ? operand(2) : make<arith::MulFOp>(operand(0), operand(1)));
    if (isa<arith::AddFOp>(op)) add(operand(1 - side));
    if (isa<arith::SubFOp>(op)) add(side == 0 ? make<arith::NegFOp>(operand(1)) : operand(0));
  }
}

void Line::multiply(Value factor) {
  slope_ = make<arith::MulFOp>(slope_, factor);
  const Value size = make<math::AbsFOp>(slope_);
  const Value is_small = at_most(size, kMostSlope);
  has_moderate_slopes_ = both(both(is_small, at_least(size, 1 / kMostSlope)), has_moderate_slopes_);
  if (!shift_) return;
  shift_ = make<arith::MulFOp>(shift_, factor);
  terms_ = make<arith::MulFOp>(terms_, make<math::AbsFOp>(factor));
}

void Line::add(Value term) {
  const Value size = make<math::AbsFOp>(term);
  terms_ = shift_ ? make<arith::AddFOp>(terms_, size) : size;
  shift_ = shift_ ? make<arith::AddFOp>(shift_, term) : term;
}

void Line::keep_if(Value condition) {
  slope_ = make<arith::SelectOp>(condition, slope_, constant(1));
  has_moderate_slopes_ = truth();
  if (!shift_) return;
  shift_ = make<arith::SelectOp>(condition, shift_, constant(0));
  terms_ = make<arith::SelectOp>(condition, terms_, constant(0));
}

Value Line::is_moderate() {
  return shift_ ? both(at_most(terms_, kMostShift), has_moderate_slopes_) : has_moderate_slopes_;
}

}  // namespace tlc
