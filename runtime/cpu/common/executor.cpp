#include "runtime/cpu/common/executor.h"

#include "runtime/cpu/common/report.h"

namespace tlc::cpu {

const Instruction* Executor::advance(uint32_t end) {
  console_.tick();
  while (next_ != end) {
    const Instruction& instruction = code_.instructions()[next_++];
    switch (instruction.opcode) {
      case Opcode::Constant: slots_[instruction.results[0]].fill({instruction.immediate}); break;
      case Opcode::Scalar: evaluate(instruction); break;
      case Opcode::Move: move(instruction); break;
      case Opcode::Save: saved_.push_back({active_}); break;
      case Opcode::Restore:
        active_ = saved_.back().lanes;
        saved_.pop_back();
        break;
      case Opcode::Keep:
        narrow(active_ & defined(instruction.operands[0], active_, instruction, "a branch").nonzero(),
               instruction);
        break;
      case Opcode::Else:
        narrow(saved_.back().lanes & ~slots_[instruction.operands[0]].nonzero(), instruction);
        break;
      case Opcode::Test: narrow(below_limit(instruction), instruction); break;
      case Opcode::Step: step(instruction); break;
      case Opcode::Jump: jump(instruction); break;
      case Opcode::Lap: lap(instruction); break;
      case Opcode::Device: return &instruction;
    }
  }
  return nullptr;
}

void Executor::evaluate(const Instruction& instruction) {
  const auto& in = instruction.operands;
  Lanes& result = slots_[instruction.results[0]];
  const Mask by_zero =
      instruction.scalar.evaluate(result, {&slots_[in[0]], &slots_[in[1]], &slots_[in[2]]}, active_);
  for (const int lane : LanesOf{by_zero}) result.set_poison(lane, Poison(instruction.number));
}

void Executor::move(const Instruction& instruction) {
  const size_t count = instruction.results.size();
  if (count == 1) {
    slots_[instruction.results[0]].assign(slots_[instruction.operands[0]], active_);
    return;
  }
  if (moving_.size() < count) moving_.resize(count);
  for (size_t index = 0; index < count; ++index)
    moving_[index].assign(slots_[instruction.operands[index]], active_);
  for (size_t index = 0; index < count; ++index)
    slots_[instruction.results[index]].assign(moving_[index], active_);
}

void Executor::narrow(Mask lanes, const Instruction& instruction) {
  active_ = lanes;
  if (lanes == 0) next_ = instruction.target;
}

Mask Executor::below_limit(const Instruction& instruction) const {
  const auto bound = [&](int index) -> const Lanes& {
    return defined(instruction.operands[index], active_, instruction, "a loop's bound");
  };
  const Lanes& counter = bound(0);
  const Lanes& limit = bound(1);
  const Lanes& step = bound(2);
  const int width = instruction.scalar.result_type.width;
  // Flipping the sign bit turns the signed order into the unsigned one.
  const uint64_t sign = instruction.immediate != 0 ? 0 : uint64_t{1} << (width - 1);
  Mask below = 0;
  for (const int lane : LanesOf{active_}) {
    if ((counter.bits[lane] ^ sign) >= (limit.bits[lane] ^ sign)) continue;
    below |= lane_bit(lane);
    if ((step.bits[lane] ^ sign) <= sign) {
      fail(instruction.op,
           fmt::format("the step of a loop is {}; it must be positive", sign_extend(step.bits[lane], width)));
    }
  }
  return below;
}

void Executor::step(const Instruction& instruction) {
  Lanes& counter = slots_[instruction.operands[0]];
  const Lanes& limit = slots_[instruction.operands[1]];
  const Lanes& step = slots_[instruction.operands[2]];
  const uint64_t kept = low_bits(instruction.scalar.result_type.width);
  // Stopping at the limit keeps the counter from wrapping.
  for (const int lane : LanesOf{active_}) {
    const uint64_t left = (limit.bits[lane] - counter.bits[lane]) & kept;
    counter.bits[lane] = (counter.bits[lane] + std::min(step.bits[lane], left)) & kept;
  }
  jump(instruction);
}

void Executor::jump(const Instruction& instruction) {
  console_.tick();
  next_ = instruction.target;
}

void Executor::lap(const Instruction& instruction) {
  constexpr uint32_t kMostLaps = 1 << 18;
  if (++saved_.back().laps <= kMostLaps) return;
  fail(instruction.op,
       fmt::format("this while loop has not ended after {} iterations, the limit on the CPU; if it waits "
                   "for another grid point, that point must be an earlier one",
                   kMostLaps));
}

void Executor::fail_undefined(Poison poison, const Instruction& at, std::string_view use) const {
  const Instruction& origin = code_.instructions()[poison.read_by(at.number).origin()];
  const bool divided = origin.opcode == Opcode::Scalar;
  fail(at.op,
       fmt::format("{} depends on {}", use, divided ? "a division by zero" : "a value that nothing wrote"),
       origin.op, divided ? "the division is here" : "the value was first read here");
}

void Executor::print(const Instruction& instruction, mlir::ArrayAttr text, Mask lanes) const {
  std::string printed;
  for (const int lane : LanesOf{lanes}) {
    for (auto [index, piece] : llvm::enumerate(text.getAsValueRange<mlir::StringAttr>())) {
      printed += piece;
      if (index >= instruction.operands.size()) continue;
      const uint64_t bits = defined(instruction.operands[index], lanes, instruction, "a print").bits[lane];
      printed += instruction.op->getOperand(index).getType().isF32()
                     ? fmt::format("{:g}", as_float(bits))
                     : std::to_string(static_cast<int64_t>(bits));
    }
  }
  console_.print(printed);
}

}  // namespace tlc::cpu
