#include "compiler/thread/ops.h"

#include "compiler/target/target.h"

#include "compiler/thread/dialect.cpp.inc"
#include "compiler/thread/enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/thread/types.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/thread/ops.cpp.inc"

namespace tlc::thread {

void ThreadDialect::initialize() {
  addTypes<PointerType, TensorMapType, RegistersType>();
  addOperations<
#define GET_OP_LIST
#include "compiler/thread/ops.cpp.inc"
      >();
}

bool is_constant_when_unrolled(Value value) {
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (size_t next = 0; next < seen.size(); ++next) {
    if (Operation* op = seen[next].getDefiningOp()) {
      if (!isa<arith::ArithDialect>(op->getDialect())) return false;
      seen.insert(op->operand_begin(), op->operand_end());
    } else if (const scf::ForOp loop = scf::getForInductionVarOwner(seen[next]);
               !loop || copies_of(loop) != 0) {
      return false;
    }
  }
  return true;
}

LogicalResult ThreadDialect::verifyOperationAttribute(Operation* op, mlir::NamedAttribute attribute) {
  const auto count = dyn_cast<mlir::IntegerAttr>(attribute.getValue());
  const bool is_valid = attribute.getName() == kUnroll
                            ? count && count.getType().isSignlessInteger() && count.getInt() >= 0
                            : attribute.getName() == kOpaqueStep && isa<mlir::UnitAttr>(attribute.getValue());
  if (is_valid && isa<scf::ForOp, scf::WhileOp>(op)) return success();
  return op->emitOpError() << "cannot have " << attribute.getName() << " = " << attribute.getValue();
}

void RegistersOp::getAsmResultNames(mlir::OpAsmSetValueNameFn name) { name(getResult(), getName()); }

LogicalResult KernelOp::verify() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getArguments().getTypes()) ||
      getNames().size() != getArguments().size())
    return emitOpError("needs a block argument and a name for each argument");
  if (getThreads() == 0 || getThreads() > kMaxThreads || getThreads() % 32 != 0)
    return emitOpError("needs a whole number of warps, at most 32");
  return success();
}

LogicalResult PackOp::verify() {
  if (getValues().empty() || !llvm::all_equal(getValues().getTypes()) ||
      getValues().size() * getValues()[0].getType().getIntOrFloatBitWidth() != 32)
    return emitOpError("needs values of one type that fill a word");
  return success();
}

mlir::OpFoldResult PackOp::fold(FoldAdaptor) {
  auto first = getValues()[0].getDefiningOp<UnpackOp>();
  for (auto [index, value] : llvm::enumerate(getValues())) {
    auto part = value.getDefiningOp<UnpackOp>();
    if (!part || part.getWord() != first.getWord() || part.getIndex() != index) return {};
  }
  return first.getWord();
}

mlir::OpFoldResult UnpackOp::fold(FoldAdaptor) {
  auto pack = getWord().getDefiningOp<PackOp>();
  if (!pack || pack.getValues()[0].getType() != getType()) return {};
  return pack.getValues()[getIndex()];
}

LogicalResult MmaSyncOp::verify() {
  if (getInputs().size() != 10 || getValues().size() != 4) return emitOpError("takes 10 values and gives 4");
  return success();
}

LogicalResult WgmmaOp::verify() {
  if (getN() == 0 || getN() % 8 != 0 || getN() > kWgmmaMaxColumns)
    return emitOpError("needs a multiple of 8 columns, at most 256");
  if (!getARegisters() == !getALow()) return emitOpError("takes A from registers or from shared memory");
  return success();
}

}  // namespace tlc::thread
