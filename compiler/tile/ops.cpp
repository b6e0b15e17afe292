#include "compiler/tile/ops.h"

#define GET_OP_CLASSES
#include "compiler/tile/ops.cpp.inc"

namespace tlc::tile {

using Effects = llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance>;

void TileDialect::add_program_ops() {
  addOperations<
#define GET_OP_LIST
#include "compiler/tile/ops.cpp.inc"
      >();
}

void SizeOp::getAsmResultNames(mlir::OpAsmSetValueNameFn name) { name(getResult(), getName()); }
void ScalarOp::getAsmResultNames(mlir::OpAsmSetValueNameFn name) { name(getResult(), getName()); }
void TensorOp::getAsmResultNames(mlir::OpAsmSetValueNameFn name) { name(getResult(), getName()); }
void AllocOp::getAsmResultNames(mlir::OpAsmSetValueNameFn name) { name(getResult(), getName()); }

void SliceOp::build(OpBuilder& builder, mlir::OperationState& state, Value source, ValueRange offsets,
                    ArrayRef<int64_t> sizes) {
  SmallVector<int64_t> shape(sizes);
  llvm::erase(shape, 0);
  build(builder, state, BufferType::get(shape, buffer_type(source).getElement(), space_of(source)), source,
        offsets, sizes);
}

void KernelOp::build(OpBuilder& builder, mlir::OperationState& state, ValueRange grid, Value group,
                     ArrayRef<mlir::NamedAttribute> options) {
  state.addOperands(grid);
  if (group) state.addOperands(group);
  state.getOrAddProperties<Properties>().operandSegmentSizes = {static_cast<int32_t>(grid.size()),
                                                                group ? 1 : 0};
  state.addAttributes(options);
  Block& body = state.addRegion()->emplaceBlock();
  for (const Value extent : grid) body.addArgument(extent.getType(), state.location);
}

void ParallelOp::build(OpBuilder& builder, mlir::OperationState& state, ArrayRef<int64_t> extents) {
  state.getOrAddProperties<Properties>().extents = builder.getDenseI64ArrayAttr(extents);
  Block& body = state.addRegion()->emplaceBlock();
  for (size_t dim = 0; dim < extents.size(); ++dim) body.addArgument(builder.getI64Type(), state.location);
}

void GemmOp::getEffects(Effects& effects) {
  effects.emplace_back(mlir::MemoryEffects::Read::get(), &getAMutable());
  effects.emplace_back(mlir::MemoryEffects::Read::get(), &getBMutable());
  if (!getClear()) effects.emplace_back(mlir::MemoryEffects::Read::get(), &getCMutable());
  effects.emplace_back(mlir::MemoryEffects::Write::get(), &getCMutable());
}

void ReduceOp::getEffects(Effects& effects) {
  effects.emplace_back(mlir::MemoryEffects::Read::get(), &getSourceMutable());
  if (getAccumulate()) effects.emplace_back(mlir::MemoryEffects::Read::get(), &getDestinationMutable());
  effects.emplace_back(mlir::MemoryEffects::Write::get(), &getDestinationMutable());
}

void AtomicOp::getEffects(Effects& effects) {
  for (mlir::OpOperand& operand : getOperation()->getOpOperands()) {
    if (!isa<BufferType>(operand.get().getType())) continue;
    if (operand.get() != getOld()) effects.emplace_back(mlir::MemoryEffects::Read::get(), &operand);
    effects.emplace_back(mlir::MemoryEffects::Write::get(), &operand);
  }
}

RepeatIfOp repeat_condition(Operation* loop) {
  if (!isa<scf::ForOp>(loop)) return {};
  const auto conditions = cast<scf::ForOp>(loop).getOps<RepeatIfOp>();
  return conditions.empty() ? nullptr : *conditions.begin();
}

SmallVector<PtxPiece> split_ptx(StringRef ptx) {
  SmallVector<PtxPiece> pieces;
  while (!ptx.empty()) {
    int64_t operand = -1;
    if (ptx.size() > 1 && ptx[0] == '$' && llvm::isDigit(ptx[1])) {
      const StringRef digits = ptx.drop_front().take_while(llvm::isDigit);
      if (digits.getAsInteger(10, operand)) operand = INT64_MAX;
      ptx = ptx.drop_front(1 + digits.size());
    }
    const StringRef text = ptx.substr(0, ptx.find('$', operand < 0 ? 1 : 0));
    pieces.push_back({operand, text});
    ptx = ptx.drop_front(text.size());
  }
  return pieces;
}

Value root_of(Value buffer) {
  while (auto view = buffer.getDefiningOp<mlir::ViewLikeOpInterface>()) buffer = view.getViewSource();
  return buffer;
}

std::string name_of(Value buffer) {
  Operation* root = root_of(buffer).getDefiningOp();
  return (isa<AllocOp>(root) ? cast<AllocOp>(root).getName() : cast<TensorOp>(root).getName()).str();
}

std::string origin_of(Value buffer) {
  auto tile = root_of(buffer).getDefiningOp<AllocOp>();
  return tile && tile.getOrigin() ? tile.getOriginAttr().str() : name_of(buffer);
}

Value convert(OpBuilder& builder, Location location, Value value, Type from, Type to) {
  const Type source = scalar_type(from);
  const Type result = scalar_type(to);
  if (source == result) return value;
  const Type f32 = builder.getF32Type();
  const bool from_float = isa<mlir::FloatType>(from);
  const bool from_unsigned = from.isUnsignedInteger() || from.isInteger(1);
  if (from_float && from != f32)
    return convert(builder, location, builder.createOrFold<arith::ExtFOp>(location, f32, value), f32, to);
  if (isa<mlir::FloatType>(to)) {
    if (to != f32)
      return builder.createOrFold<arith::TruncFOp>(location, to,
                                                   convert(builder, location, value, from, f32));
    return from_unsigned ? builder.createOrFold<arith::UIToFPOp>(location, f32, value)
                         : builder.createOrFold<arith::SIToFPOp>(location, f32, value);
  }
  if (to.isInteger(1)) {
    const Value zero = arith::ConstantOp::create(builder, location, builder.getZeroAttr(source));
    return from_float ? builder.createOrFold<arith::CmpFOp>(location, arith::CmpFPredicate::UNE, value, zero)
                      : builder.createOrFold<arith::CmpIOp>(location, arith::CmpIPredicate::ne, value, zero);
  }
  if (from_float) {
    return to.isUnsignedInteger() ? builder.createOrFold<arith::FPToUIOp>(location, result, value)
                                  : builder.createOrFold<arith::FPToSIOp>(location, result, value);
  }
  if (result.getIntOrFloatBitWidth() < source.getIntOrFloatBitWidth())
    return builder.createOrFold<arith::TruncIOp>(location, result, value);
  return from_unsigned ? builder.createOrFold<arith::ExtUIOp>(location, result, value)
                       : builder.createOrFold<arith::ExtSIOp>(location, result, value);
}

}  // namespace tlc::tile
