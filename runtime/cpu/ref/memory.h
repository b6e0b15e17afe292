// The buffers of the `ref` device, and the record of who touched each element, from which conflicts follow.
#pragma once

#include "compiler/tile/dialect.h"
#include "runtime/cpu/common/executor.h"
#include "runtime/cpu/common/pages.h"
#include "runtime/cpu/common/releases.h"
#include "runtime/launcher/binding/arguments.h"

namespace tlc::ref {

// An access: who made it, and by which instruction. Grid points and parallel iterations are the actors,
// numbered from 1 in the order in which they start.
struct Stamp {
  uint64_t actor : 40 = 0;
  uint64_t instruction : 24 = 0;
};

struct History {
  Stamp write, read, atomic;
};

// A tensor, a tile or a variable.
struct Storage {
  std::string name;
  cpu::ScalarType type;
  SmallVector<int64_t> shape, strides;
  const BoundTensor* tensor = nullptr;
  std::vector<cpu::Element> elements;  // unless it is a tensor
  bool per_lane = false;               // a variable inside a parallel loop
  bool watched = false;                // whether accesses can conflict at present, or find nothing written
  cpu::Pages<History> history;
  std::map<int64_t, cpu::Past> released;  // by the atomics on each element
};

class Memory {
 public:
  Memory(const cpu::Code& code, const cpu::Executor& executor) : code_(code), executor_(executor) {}

  void begin_kernel() { kernel_start_ = next_actor_; }
  void begin_point() {
    point_ = scalar_actor_ = first_lane_ = next_actor_++;
    past_ = {};
  }
  void begin_loop() { loop_ = next_actor_++; }
  void begin_batch() { first_lane_ = std::exchange(next_actor_, next_actor_ + cpu::kLanes); }
  void end_loop() {
    loop_ = kNoLoop;
    first_lane_ = scalar_actor_;
  }
  bool in_loop() const { return loop_ != kNoLoop; }

  // `offset` is that of an element inside the storage.
  cpu::Element read(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at) {
    return fetch(storage, offset, !storage.watched || note_read(storage, offset, lane, at), at);
  }

  void write(Storage& storage, int64_t offset, cpu::Element element, int lane, const cpu::Instruction& at) {
    if (storage.watched) note_write(storage, offset, lane, at);
    if (storage.tensor == nullptr) {
      storage.elements[offset] = element;
    } else {
      write_tensor(storage, offset, element, at);
    }
  }

  // Replaces an element with `update` of it, and gives what it held.
  cpu::Element atomic(Storage& storage, int64_t offset, int lane, tile::Order order,
                      const cpu::Instruction& at, llvm::function_ref<cpu::Element(cpu::Element)> update);

 private:
  static constexpr uint64_t kNoLoop = ~uint64_t{0};

  // A release tells of the actors of its point that came before it.
  struct Released {
    uint64_t point;
    uint64_t end;
    cpu::Release release;
  };

  static cpu::Element fetch(const Storage& storage, int64_t offset, bool written,
                            const cpu::Instruction& at) {
    if (storage.tensor == nullptr) {
      const cpu::Element& element = storage.elements[offset];
      return {element.bits, element.poison.read_by(at.number)};
    }
    if (!written && !storage.tensor->initialized) return {0, cpu::Poison(at.number)};
    const int bytes = storage.tensor->element_bytes;
    const uint64_t bits = cpu::load_bits(storage.tensor->data + (offset * bytes), bytes);
    return {storage.type.width == 1 ? static_cast<uint64_t>(bits != 0) : bits};
  }
  // Records one of the accesses of which many may be unordered.
  void add_to(Stamp& record, const Storage& storage, uint64_t actor, const cpu::Instruction& at) const;

  // Returns whether anything has written the element.
  bool note_read(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at);
  void note_write(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at);
  void write_tensor(Storage& storage, int64_t offset, cpu::Element element, const cpu::Instruction& at);
  // Whether `other` is another iteration of this loop or, for a tensor, another point of this grid.
  bool conflicts(const Storage& storage, Stamp other, uint64_t actor) const;
  [[noreturn]] void fail_conflict(const Storage& storage, int64_t offset, const cpu::Instruction& at,
                                  const char* verb, Stamp other, const char* other_verb) const;

  const cpu::Code& code_;
  const cpu::Executor& executor_;
  uint64_t next_actor_ = 1;
  uint64_t kernel_start_ = 1;
  uint64_t point_ = 1;
  uint64_t scalar_actor_ = 1;  // the point itself, which is a new actor after each release
  cpu::Past past_;
  cpu::Chains chains_;
  std::vector<Released> releases_;  // in their order
  uint64_t loop_ = kNoLoop;         // an actor of its own, that stands for several of the loop's iterations
  uint64_t first_lane_ = 1;
};

}  // namespace tlc::ref
