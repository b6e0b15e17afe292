// Runs the arithmetic and the control flow of `Code` on 32 lanes, and leaves the rest to a device.
#pragma once

#include "runtime/cpu/common/code.h"
#include "runtime/cpu/common/console.h"

namespace tlc::cpu {

// Lanes that part at a branch or a loop run one side after the other, and meet again at its end.
class Executor {
 public:
  Executor(const Code& code, Console& console) : code_(code), console_(console), slots_(code.slot_count()) {}

  // Continues at an instruction, with these lanes.
  void go_to(uint32_t instruction, Mask active) {
    next_ = instruction;
    active_ = active;
  }
  // Runs up to the next device instruction and returns it, or up to `end` and returns null.
  const Instruction* advance(uint32_t end);

  Mask active() const { return active_; }
  Lanes& operator[](Slot slot) { return slots_[slot]; }

  // Throws tl::Error: `use`, such as "an address", depends on an undefined value.
  [[noreturn]] void fail_undefined(Poison poison, const Instruction& at, std::string_view use) const;
  // The value in a slot, which must be defined in `lanes`.
  const Lanes& defined(Slot slot, Mask lanes, const Instruction& at, std::string_view use) const {
    const Lanes& value = slots_[slot];
    if (const Mask bad = value.poisoned & lanes; bad != 0)
      fail_undefined(value.poison(*LanesOf{bad}), at, use);
    return value;
  }

  // Carries out tl.print or thread.print for each of `lanes`.
  void print(const Instruction& instruction, mlir::ArrayAttr text, Mask lanes) const;

 private:
  void evaluate(const Instruction& instruction);
  void move(const Instruction& instruction);
  void narrow(Mask lanes, const Instruction& instruction);
  Mask below_limit(const Instruction& instruction) const;
  void step(const Instruction& instruction);
  void jump(const Instruction& instruction);
  void lap(const Instruction& instruction);

  const Code& code_;
  Console& console_;
  std::vector<Lanes> slots_;
  std::vector<Lanes> moving_;
  // One for each open branch or loop.
  struct Saved {
    Mask lanes;
    uint32_t laps = 0;
  };
  std::vector<Saved> saved_;
  Mask active_ = kAllLanes;
  uint32_t next_ = 0;
};

}  // namespace tlc::cpu
