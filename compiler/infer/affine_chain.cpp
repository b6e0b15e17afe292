#include "compiler/infer/affine_chain.h"

namespace tlc {
namespace {

// The one operand that is no coefficient, if the operation is affine in it.
mlir::OpOperand* varying_operand(Operation* op, llvm::function_ref<bool(Value)> is_coefficient) {
  if (!llvm::isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp,
                             math::FmaOp>(op))
    return nullptr;
  auto varying = llvm::make_filter_range(
      op->getOpOperands(), [&](mlir::OpOperand& operand) { return !is_coefficient(operand.get()); });
  if (!llvm::hasSingleElement(varying)) return nullptr;
  mlir::OpOperand& operand = *varying.begin();
  return isa<arith::DivFOp>(op) && operand.getOperandNumber() == 1 ? nullptr : &operand;
}

}  // namespace

AffineChain::AffineChain(Value result, llvm::function_ref<bool(Value)> is_coefficient) : input(result) {
  while (input.getType().isF32() && input.hasOneUse()) {
    mlir::OpOperand* step = varying_operand(input.getDefiningOp(), is_coefficient);
    if (step == nullptr) break;
    steps.insert(steps.begin(), step);
    input = step->get();
  }
}

SmallVector<Value> AffineChain::coefficients() const {
  llvm::SetVector<Value, SmallVector<Value>> found;
  for (mlir::OpOperand* step : steps)
    for (mlir::OpOperand& operand : step->getOwner()->getOpOperands())
      if (&operand != step) found.insert(operand.get());
  return found.takeVector();
}

int64_t AffineChain::cost() const {
  return llvm::count_if(steps, [](mlir::OpOperand* step) { return !isa<arith::NegFOp>(step->getOwner()); });
}

Value AffineChain::apply(OpBuilder& builder, Value element, mlir::IRMapping mapping) const {
  for (mlir::OpOperand* step : steps) {
    mapping.map(step->get(), element);
    element = builder.clone(*step->getOwner(), mapping)->getResult(0);
  }
  return element;
}

}  // namespace tlc
