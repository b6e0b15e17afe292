#include "compiler/errata/signed_zeros.h"

#include "compiler/analysis/accesses.h"
#include "compiler/errata/ptx.h"

namespace tlc {

bool may_change_sign_of_zero(StringRef ptx) {
  const auto is_endangered = [](const ptx::Instruction& instruction) {
    const StringRef zero = instruction.opcode == "min.f32" ? "0f00000000" : "0f80000000";
    return (instruction.opcode == "min.f32" || instruction.opcode == "max.f32") &&
           llvm::is_contained(instruction.operands, zero);
  };
  return llvm::any_of(ptx::functions_of(ptx),
                      [&](const ptx::Function& function) { return llvm::any_of(function, is_endangered); });
}

LogicalResult hide_compared_floats(thread::KernelOp kernel) {
  for (const arith::CmpFOp comparison : all_in<arith::CmpFOp>(kernel)) {
    OpBuilder builder(comparison);
    const Location location = comparison->getLoc();
    for (mlir::OpOperand& operand : comparison->getOpOperands()) {
      if (mlir::matchPattern(operand.get(), mlir::m_Constant())) continue;
      const Type type = operand.get().getType();
      const Value bits = arith::BitcastOp::create(
          builder, location, builder.getIntegerType(type.getIntOrFloatBitWidth()), operand.get());
      operand.set(arith::BitcastOp::create(builder, location, type,
                                           thread::OpaqueOp::create(builder, location, bits)));
    }
  }
  return success();
}

}  // namespace tlc
