// Turns float arithmetic into what the hardware has: f16 and bf16 are computed in f32 and rounded once,
// exponentials go to the special function unit, and two roundings that fill a word become one instruction.
//
//   thread.pack (arith.truncf %a), (arith.truncf %b)   ->   thread.round_pair %a, %b
#include <numbers>

#include "compiler/lower/code.h"
#include "compiler/passes.h"
#include "compiler/tile/ops.h"

namespace tlc {
namespace {

bool is_half(Type type) { return type.isF16() || type.isBF16(); }

void replace(Operation* op, Value replacement) {
  op->getResult(0).replaceAllUsesWith(replacement);
  op->erase();
}

void promote(Code& code, Operation* op) {
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op))
    return;
  const Type f32 = code.getF32Type();
  Value result = op->getResult(0);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) return;
  for (mlir::OpOperand& operand : op->getOpOperands())
    if (is_half(operand.get().getType())) operand.set(code.fold<arith::ExtFOp>(f32, operand.get()));
  const Type half = result.getType();
  if (!is_half(half)) return;
  result.setType(f32);
  code.setInsertionPointAfter(op);
  auto rounded = code.make<arith::TruncFOp>(half, result);
  result.replaceAllUsesExcept(rounded, rounded);
}

void select_instruction(Code& code, Operation* op) {
  if (isa<math::Exp2Op, math::ExpOp>(op)) {
    Value exponent = op->getOperand(0);
    if (isa<math::ExpOp>(op))
      exponent = code.make<arith::MulFOp>(
          exponent, code.make<arith::ConstantOp>(code.getF32FloatAttr(std::numbers::log2e_v<float>)));
    replace(op, code.make<thread::ApproximateOp>(thread::Approximation::Exp2, exponent));
  } else if (auto pack = dyn_cast<thread::PackOp>(op); pack && pack.getValues().size() == 2) {
    auto low = pack.getValues()[0].getDefiningOp<arith::TruncFOp>();
    auto high = pack.getValues()[1].getDefiningOp<arith::TruncFOp>();
    if (low && high) replace(op, code.make<thread::RoundPairOp>(low.getIn(), high.getIn(), low.getType()));
  }
}

}  // namespace

LogicalResult select_arithmetic(thread::KernelOp kernel) {
  Code code(kernel.getLoc());
  for (auto* rewrite : {promote, select_instruction}) {
    kernel.getBody()->walk([&](Operation* op) {
      code.location = op->getLoc();
      code.setInsertionPoint(op);
      rewrite(code, op);
    });
  }
  return success();
}

}  // namespace tlc
