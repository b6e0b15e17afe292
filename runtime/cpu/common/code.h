// Structured IR, translated once into a flat list of instructions over numbered value slots.
#pragma once

#include <span>

#include "compiler/mlir.h"
#include "runtime/cpu/common/scalar.h"
#include "runtime/launcher/binding/arguments.h"

namespace tlc::cpu {

using Slot = uint32_t;

enum class Opcode : uint8_t {
  Constant,
  Scalar,
  Move,     // operands to results, all at once, in the active lanes
  Save,     // pushes the active lanes
  Restore,  // pops them
  Keep,     // keeps the lanes whose operand is true; jumps if there are none
  Else,     // activates the saved lanes whose operand is false; jumps if there are none
  Test,     // keeps the lanes whose counter is below its limit; jumps if there are none
  Step,     // advances the counter and jumps
  Jump,
  Lap,     // counts an iteration of a while loop
  Device,  // an operation that the device carries out; its region, if any, lies between it and `target`
};

struct Instruction {
  Opcode opcode;
  uint32_t number;  // its place in the list
  Operation* op;
  SmallVector<Slot, 4> operands;
  SmallVector<Slot, 2> results;  // of a device's operation with a region: the region's arguments
  uint32_t target = 0;
  uint64_t immediate = 0;  // a constant's bits, or which of the device's operations this is
  ScalarOperation scalar;  // `result_type` is also set for a counter and for a device's first result
};

// Whatever is no number, such as a pointer, counts as an i64.
ScalarType scalar_type(Type type);
uint64_t scalar_bits(ScalarValue value, ScalarType type);

class Code {
 public:
  // Throws tl::Error for an operation that is neither arithmetic, control flow nor in `device_operations`.
  Code(Block& body, std::span<const StringRef> device_operations);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  uint32_t size() const { return static_cast<uint32_t>(instructions_.size()); }
  // Values whose regions are disjoint share slots.
  Slot slot(Value value) const { return slots_.at(value); }
  Slot slot_count() const { return slot_count_; }

 private:
  SmallVector<Slot> define(ValueRange values);
  void alias(ValueRange values, ArrayRef<Slot> slots);
  Instruction& emit(Opcode opcode, Operation* op, ValueRange operands = {}, ArrayRef<Slot> results = {});
  void translate(Block& block, ArrayRef<Slot> yielded);
  void translate(Operation* op);
  void translate_if(scf::IfOp op);
  void translate_for(scf::ForOp op);
  void translate_while(scf::WhileOp op);
  void translate_scalar(Operation* op);

  llvm::StringMap<uint64_t> device_operations_;
  std::vector<Instruction> instructions_;
  DenseMap<Value, Slot> slots_;
  Slot next_slot_ = 0;
  Slot slot_count_ = 0;
};

}  // namespace tlc::cpu
