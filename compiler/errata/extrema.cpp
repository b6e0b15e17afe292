#include "compiler/errata/extrema.h"

#include "compiler/analysis/accesses.h"
#include "compiler/errata/idle_move.h"
#include "compiler/errata/ptx.h"

namespace tlc {
namespace {

using ptx::Instruction;

// The instructions of one PTX function, by the register that they write.
class Definitions {
 public:
  explicit Definitions(const ptx::Function& function) {
    for (const Instruction& instruction : function)
      if (!instruction.results.empty() && !instruction.operands.empty())
        by_result_.emplace(instruction.results[0], instruction);
  }

  [[nodiscard]] bool has_endangered_pair() const {
    const auto takes_negation = [&](const Instruction& instruction) {
      return any_source(instruction.operands, [&](const Instruction& source) { return negates(source); });
    };
    return llvm::any_of(by_result_, [&](const auto& definition) {
      const Instruction& second = definition.second;
      return (second.opcode == "min.s32" || second.opcode == "max.s32") &&
             any_source(second.operands, [&](const Instruction& first) {
               return first.opcode == second.opcode && (takes_negation(first) || takes_negation(second));
             });
    });
  }

 private:
  // Of the instructions that write these registers, or one that is moved to them.
  bool any_source(ArrayRef<StringRef> operands, llvm::function_ref<bool(const Instruction&)> matches) const {
    llvm::SetVector<StringRef> registers(operands.begin(), operands.end());
    // NOLINTNEXTLINE(modernize-loop-convert): the set grows meanwhile.
    for (size_t next = 0; next < registers.size(); ++next) {
      for (const auto& [result, source] : llvm::make_range(by_result_.equal_range(registers[next]))) {
        if (matches(source)) return true;
        if (source.opcode.starts_with("mov.")) registers.insert(source.operands[0]);
      }
    }
    return false;
  }

  // ptxas may peel the iteration in which a counter is 0.
  [[nodiscard]] bool negates(const Instruction& instruction) const {
    const auto clears = [](const Instruction& source) {
      return source.opcode.starts_with("mov.") && source.operands[0] == "0";
    };
    const StringRef first = instruction.operands[0];
    return instruction.opcode == "neg.s32" ||
           (instruction.opcode == "sub.s32" && (first == "0" || any_source(first, clears)));
  }

  std::multimap<StringRef, Instruction> by_result_;
};

bool is_constant_when_unrolled(Operation* op) {
  SmallVector<Value> open(op->getOperands());
  DenseSet<Value> seen;
  while (!open.empty()) {
    const Value value = open.pop_back_val();
    if (!seen.insert(value).second) continue;
    if (const scf::ForOp loop = scf::getForInductionVarOwner(value)) {
      if (thread::copies_of(loop) != 0) return false;
    } else {
      Operation* source = value.getDefiningOp();
      if (source == nullptr || !isa<arith::ArithDialect>(source->getDialect())) return false;
      llvm::append_range(open, source->getOperands());
    }
  }
  return true;
}

// Whether NVRTC can make an extremum of this operation: it is one, or it orders two integers, and it does not
// become a constant when loops are unrolled.
bool may_become_extremum(Operation* op) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  const bool orders = compare ? !llvm::is_contained({arith::CmpIPredicate::eq, arith::CmpIPredicate::ne},
                                                    compare.getPredicate())
                              : isa<arith::MinSIOp, arith::MaxSIOp, arith::MinUIOp, arith::MaxUIOp>(op);
  return orders && !op->getOperand(0).getType().isInteger(1) && !is_constant_when_unrolled(op);
}

}  // namespace

bool may_lose_minus(StringRef ptx) {
  return llvm::any_of(ptx::functions_of(ptx), [](const ptx::Function& function) {
    return Definitions(function).has_endangered_pair();
  });
}

// A comparison hides its left side, and an extremum both and its result.
LogicalResult hide_extrema(thread::KernelOp kernel) {
  SmallVector<Operation*> endangered = all_in<Operation*>(kernel);
  llvm::erase_if(endangered, std::not_fn(may_become_extremum));
  for (Operation* op : endangered) {
    const bool compares = isa<arith::CmpIOp>(op);
    OpBuilder builder(op);
    for (mlir::OpOperand& operand : op->getOpOperands().take_front(compares ? 1 : 2))
      if (!mlir::getConstantIntValue(operand.get())) operand.set(through_idle_move(builder, operand.get()));
    if (compares) continue;
    const auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
    builder.setInsertionPointAfter(op);
    const Value hidden = through_idle_move(builder, op->getResult(0));
    for (mlir::OpOperand* use : uses) use->set(hidden);
  }
  return success();
}

}  // namespace tlc
