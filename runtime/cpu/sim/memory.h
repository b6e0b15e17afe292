// Shared and global memory: their bytes, their bounds, and which bytes are defined.
#pragma once

#include "runtime/cpu/common/pages.h"
#include "runtime/cpu/sim/races.h"
#include "runtime/launcher/binding/arguments.h"

namespace tlc::sim {

// The driver keeps the addresses below it.
inline constexpr uint32_t kSharedBase = 1024;

// Where the hardware puts the byte at `address` under a swizzle of 32, 64 or 128 bytes, or of 0 for none:
// address bits 7 and up are XORed into bits 4 and up.
constexpr uint32_t swizzled(uint32_t address, uint32_t span) {
  return span == 0 ? address : address ^ (address >> 3 & (span - 16));
}

// A run of bytes, each with its poison.
struct Bytes {
  std::byte* data;
  cpu::Poison* poisons;

  cpu::Element load(int offset, int size, const cpu::Instruction& at) const {
    cpu::Element element = {cpu::load_bits(data + offset, size)};
    for (int byte = 0; byte < size; ++byte) {
      if (const cpu::Poison poison = poisons[offset + byte])
        element.poison = element.poison | poison.read_by(at.number).part(0, 1).moved_to(byte);
    }
    return element;
  }
  void store(int offset, int size, cpu::Element element) const {
    cpu::store_bits(data + offset, size, element.bits);
    for (int byte = 0; byte < size; ++byte) poisons[offset + byte] = element.poison.part(byte, 1);
  }
  void clear(int size, cpu::Poison poison = {}) const {
    std::fill_n(data, size, std::byte{});
    std::fill_n(poisons, size, poison.part(0, 1));
  }
};

class SharedMemory {
 public:
  explicit SharedMemory(size_t size)
      : data_(size), poisons_(size, cpu::Poison(cpu::Poison::kUnread)), cells_(size) {}

  // Checks and records an access that must be aligned to its size.
  Bytes access(uint32_t address, int size, Probe& probe, const cpu::Instruction& at);
  std::span<Cell> cells() { return cells_; }

 private:
  std::vector<std::byte> data_;
  std::vector<cpu::Poison> poisons_;
  std::vector<Cell> cells_;
};

// One tensor.
class GlobalMemory {
 public:
  explicit GlobalMemory(const BoundTensor& tensor);

  const BoundTensor& tensor() const { return tensor_; }
  cpu::Pages<Cell>& cells() { return cells_; }

  // Throws tl::Error unless the bytes belong to elements of the tensor and are aligned to their size.
  void check_range(int64_t offset, int size, const cpu::Instruction& at) const;
  // The bytes lie within one aligned group of 16.
  void read(int64_t offset, int size, Bytes to, Probe& probe);
  void write(int64_t offset, int size, const std::byte* from, Probe& probe, const cpu::Instruction& at);

  // Records an atomic, and gives what the bytes hold. `replace` then changes them.
  cpu::Element begin_atomic(int64_t offset, int size, Probe& probe, const cpu::Instruction& at);
  void replace(int64_t offset, int size, uint64_t bits) const {
    cpu::store_bits(tensor_.data + offset, size, bits);
  }
  // What the atomics on an element have released.
  Released& released(int64_t offset) { return released_[offset]; }

 private:
  struct Dimension {
    int64_t extent, stride;
    int64_t reach;  // the greatest offset of the dimensions after it, and of the run
  };

  bool contains(int64_t offset, int size, size_t dim) const;
  std::span<Cell> cells_at(int64_t offset, int size);

  const BoundTensor& tensor_;
  // The tensor's bytes are runs of `run_`, from `lowest_` on, spaced by `dimensions_`, the widest first.
  int64_t lowest_ = 0;
  int64_t run_;
  std::vector<Dimension> dimensions_;
  std::map<int64_t, Released> released_;
  cpu::Pages<Cell> cells_;  // by address; only if the tensor is writable
};

}  // namespace tlc::sim
