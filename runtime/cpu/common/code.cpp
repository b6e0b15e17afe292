#include "runtime/cpu/common/code.h"

#include "compiler/thread/ops.h"
#include "compiler/tile/ops.h"
#include "runtime/cpu/common/report.h"

namespace tlc::cpu {
namespace {

[[noreturn]] void refuse(Operation* op) {
  fail(op, fmt::format("{} cannot run on the CPU with these types or in this place",
                       op->getName().getStringRef().str()));
}

bool is_number(Type type) {
  return type.isIndex() || tile::is_real(type) ||
         (type.isInteger() && type.getIntOrFloatBitWidth() >= 1 && type.getIntOrFloatBitWidth() <= 64);
}

uint64_t constant_bits(arith::ConstantOp op) {
  if (!is_number(op.getType())) refuse(op);
  if (auto real = dyn_cast<mlir::FloatAttr>(op.getValue()))
    return real.getValue().bitcastToAPInt().getZExtValue();
  return cast<mlir::IntegerAttr>(op.getValue()).getValue().getZExtValue();
}

}  // namespace

ScalarType scalar_type(Type type) {
  if (type.isF16()) return {Format::F16, 16};
  if (type.isBF16()) return {Format::BF16, 16};
  if (type.isF32()) return {Format::F32, 32};
  if (tile::is_fp8(type)) return {isa<mlir::Float8E5M2Type>(type) ? Format::E5M2 : Format::E4M3, 8};
  return {Format::Integer, static_cast<uint8_t>(type.isInteger() ? type.getIntOrFloatBitWidth() : 64)};
}

uint64_t scalar_bits(ScalarValue value, ScalarType type) {
  return type.is_float() ? from_float(std::get<float>(value), type.format)
                         : std::get<int64_t>(value) & low_bits(type.width);
}

Code::Code(Block& body, std::span<const StringRef> device_operations) {
  for (size_t index = 0; index < device_operations.size(); ++index)
    device_operations_[device_operations[index]] = index;
  define(body.getArguments());
  translate(body, {});
}

SmallVector<Slot> Code::define(ValueRange values) {
  SmallVector<Slot> slots;
  for (const Value value : values) slots.push_back(slots_[value] = next_slot_++);
  slot_count_ = std::max(slot_count_, next_slot_);
  return slots;
}

void Code::alias(ValueRange values, ArrayRef<Slot> slots) {
  for (auto [value, slot] : llvm::zip(values, slots)) slots_[value] = slot;
}

Instruction& Code::emit(Opcode opcode, Operation* op, ValueRange operands, ArrayRef<Slot> results) {
  instructions_.push_back({.opcode = opcode, .number = size(), .op = op});
  Instruction& instruction = instructions_.back();
  for (const Value operand : operands) instruction.operands.push_back(slot(operand));
  instruction.results.assign(results.begin(), results.end());
  return instruction;
}

void Code::translate(Block& block, ArrayRef<Slot> yielded) {
  const Slot first_slot = next_slot_;
  for (Operation& op : block) {
    if (!isa<scf::YieldOp, scf::ConditionOp>(op)) {
      translate(&op);
    } else if (!yielded.empty()) {
      emit(Opcode::Move, &op, op.getOperands(), yielded);
    }
  }
  next_slot_ = first_slot;
}

void Code::translate(Operation* op) {
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    translate_if(branch);
  } else if (auto counted = dyn_cast<scf::ForOp>(op)) {
    translate_for(counted);
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    translate_while(loop);
  } else if (isa<tile::RepeatIfOp, tile::InlinePtxOp, thread::OpaqueOp>(op)) {
    alias(op->getResults(), slot(op->getOperand(0)));
  } else if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    emit(Opcode::Constant, op, {}, define(op->getResults())).immediate = constant_bits(constant);
  } else if (const auto found = device_operations_.find(op->getName().getStringRef());
             found != device_operations_.end()) {
    Block* body = op->getNumRegions() == 0 ? nullptr : &op->getRegion(0).front();
    const ValueRange results = body != nullptr ? ValueRange(body->getArguments()) : op->getResults();
    const uint32_t number = size();
    Instruction& instruction = emit(Opcode::Device, op, op->getOperands(), define(results));
    instruction.immediate = found->second;
    if (!results.empty()) instruction.scalar.result_type = scalar_type(results[0].getType());
    if (body != nullptr) translate(*body, {});
    instructions_[number].target = size();
  } else {
    translate_scalar(op);
  }
}

void Code::translate_if(scf::IfOp op) {
  const SmallVector<Slot> results = define(op.getResults());
  emit(Opcode::Save, op);
  uint32_t jump = emit(Opcode::Keep, op, op.getCondition()).number;
  translate(*op.thenBlock(), results);
  if (Block* otherwise = op.elseBlock()) {
    instructions_[jump].target = size();
    jump = emit(Opcode::Else, op, op.getCondition()).number;
    translate(*otherwise, results);
  }
  instructions_[jump].target = size();
  emit(Opcode::Restore, op);
}

void Code::translate_for(scf::ForOp op) {
  const SmallVector<Slot> arguments = define(op.getBody()->getArguments());
  const ArrayRef<Slot> carried = ArrayRef(arguments).drop_front();
  alias(op.getResults(), carried);
  SmallVector<Value> initial = {op.getLowerBound()};
  llvm::append_range(initial, op.getInitArgs());
  emit(Opcode::Move, op, initial, arguments);
  emit(Opcode::Save, op);
  const SmallVector<Value> counting = {op.getInductionVar(), op.getUpperBound(), op.getStep()};
  const uint32_t test = emit(Opcode::Test, op, counting).number;
  translate(*op.getBody(), carried);
  std::optional<uint32_t> exit;
  if (tile::RepeatIfOp repeat = tile::repeat_condition(op)) {
    exit = emit(Opcode::Keep, op, repeat.getCondition()).number;
    emit(Opcode::Lap, op);
  }
  const uint32_t step = emit(Opcode::Step, op, counting).number;
  if (exit) instructions_[*exit].target = size();
  instructions_[step].target = test;
  instructions_[test].target = size();
  instructions_[test].immediate = op.getUnsignedCmp() ? 1 : 0;
  instructions_[test].scalar.result_type = instructions_[step].scalar.result_type =
      scalar_type(op.getStep().getType());
  emit(Opcode::Restore, op);
}

void Code::translate_while(scf::WhileOp op) {
  const SmallVector<Slot> before = define(op.getBeforeArguments());
  const Slot condition = next_slot_++;
  SmallVector<Slot> forwarded = {condition};
  llvm::append_range(forwarded, define(op.getAfterArguments()));
  alias(op.getResults(), ArrayRef(forwarded).drop_front());
  emit(Opcode::Move, op, op.getInits(), before);
  emit(Opcode::Save, op);
  const uint32_t top = size();
  translate(*op.getBeforeBody(), forwarded);
  const uint32_t exit = size();
  emit(Opcode::Keep, op).operands = {condition};
  translate(*op.getAfterBody(), before);
  emit(Opcode::Lap, op);
  emit(Opcode::Jump, op).target = top;
  instructions_[exit].target = size();
  emit(Opcode::Restore, op);
}

void Code::translate_scalar(Operation* op) {
  std::string name = op->getName().getStringRef().str();
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) name += "." + stringifyEnum(compare.getPredicate()).str();
  if (auto compare = dyn_cast<arith::CmpFOp>(op)) name += "." + stringifyEnum(compare.getPredicate()).str();
  if (find_scalar_function(name) == nullptr || !llvm::all_of(op->getOperandTypes(), is_number) ||
      !llvm::all_of(op->getResultTypes(), is_number))
    refuse(op);
  SmallVector<Value> operands(op->getOperands());
  operands.resize(3, op->getOperand(0));
  for (const mlir::OpResult result : op->getResults()) {
    ScalarOperation& scalar = emit(Opcode::Scalar, op, operands, define(result)).scalar;
    scalar.function = find_scalar_function(result.getResultNumber() == 0 ? name : name + ".1");
    scalar.result_type = scalar_type(result.getType());
    for (auto [type, operand] : llvm::zip(scalar.operand_types, operands))
      type = scalar_type(operand.getType());
  }
}

}  // namespace tlc::cpu
