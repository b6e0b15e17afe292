#include "runtime/cpu/sim/memory.h"

#include "runtime/cpu/common/report.h"

namespace tlc::sim {

Bytes SharedMemory::access(uint32_t address, int size, Probe& probe, const cpu::Instruction& at) {
  const int64_t offset = int64_t{address} - kSharedBase;
  if (offset < 0 || offset + size > std::ssize(data_)) {
    cpu::fail(at.op, fmt::format("out of bounds: {} bytes of shared memory at {}; the block has {} to {}",
                                 size, address, kSharedBase, kSharedBase + data_.size()));
  }
  if ((address & (size - 1)) != 0)
    cpu::fail(at.op, fmt::format("misaligned: {} bytes of shared memory at {}", size, address));
  probe.touch({&cells_[offset], static_cast<size_t>(size)}, {nullptr, address});
  return {&data_[offset], &poisons_[offset]};
}

GlobalMemory::GlobalMemory(const BoundTensor& tensor) : tensor_(tensor), run_(tensor.element_bytes) {
  if (llvm::is_contained(tensor.shape, 0)) {
    run_ = 0;
    return;
  }
  std::vector<std::pair<int64_t, int64_t>> strides;
  for (auto [extent, stride] : llvm::zip(tensor.shape, tensor.strides)) {
    if (extent == 1 || stride == 0) continue;
    lowest_ += std::min<int64_t>(stride, 0) * (extent - 1) * tensor.element_bytes;
    strides.emplace_back(std::abs(stride) * tensor.element_bytes, extent);
  }
  llvm::sort(strides);
  int64_t reach = run_ - 1;
  for (const auto& [stride, extent] : strides) {
    if (dimensions_.empty() && stride <= run_) {
      run_ += stride * (extent - 1);
    } else {
      dimensions_.insert(dimensions_.begin(), {extent, stride, reach});
    }
    reach += stride * (extent - 1);
  }
}

bool GlobalMemory::contains(int64_t offset, int size, size_t dim) const {
  if (offset < 0) return false;
  if (dim == dimensions_.size()) return offset <= run_ - size;
  // Only where dimensions overlap is there more than one index to try.
  const auto [extent, stride, reach] = dimensions_[dim];
  for (int64_t index = std::min(offset / stride, extent - 1);
       index >= 0 && offset - (index * stride) <= reach; --index)
    if (contains(offset - (index * stride), size, dim + 1)) return true;
  return false;
}

void GlobalMemory::check_range(int64_t offset, int size, const cpu::Instruction& at) const {
  if (!contains(static_cast<int64_t>(static_cast<uint64_t>(offset) - lowest_), size, 0)) {
    cpu::fail(at.op,
              fmt::format("out of bounds: {} bytes at byte {} of {}, which has shape [{}], strides [{}] and "
                          "{}-byte elements",
                          size, offset, tensor_.name, fmt::join(tensor_.shape, ", "),
                          fmt::join(tensor_.strides, ", "), tensor_.element_bytes));
  }
  if ((reinterpret_cast<uintptr_t>(tensor_.data + offset) & (size - 1)) != 0)
    cpu::fail(at.op, fmt::format("misaligned: {} bytes at byte {} of {}", size, offset, tensor_.name));
}

std::span<Cell> GlobalMemory::cells_at(int64_t offset, int size) {
  return {&cells_[reinterpret_cast<uintptr_t>(tensor_.data + offset)], static_cast<size_t>(size)};
}

void GlobalMemory::read(int64_t offset, int size, Bytes to, Probe& probe) {
  std::copy_n(tensor_.data + offset, size, to.data);
  std::fill_n(to.poisons, size, cpu::Poison());
  if (!tensor_.writable) return;
  const std::span<Cell> cells = cells_at(offset, size);
  probe.touch(cells, {&tensor_.name, offset});
  for (int byte = 0; byte < size && !tensor_.initialized; ++byte)
    if (cells[byte].write == 0 && cells[byte].atomics == 0)
      to.poisons[byte] = cpu::Poison(probe.access().instruction);
}

cpu::Element GlobalMemory::begin_atomic(int64_t offset, int size, Probe& probe, const cpu::Instruction& at) {
  if (!tensor_.writable) cpu::fail(at.op, fmt::format("{} is an input and cannot be written", tensor_.name));
  const std::span<Cell> cells = cells_at(offset, size);
  const bool written = tensor_.initialized || cells.front().write != 0 || cells.front().atomics != 0;
  probe.touch(cells, {&tensor_.name, offset});
  return {cpu::load_bits(tensor_.data + offset, size), written ? cpu::Poison() : cpu::Poison(at.number)};
}

void GlobalMemory::write(int64_t offset, int size, const std::byte* from, Probe& probe,
                         const cpu::Instruction& at) {
  if (!tensor_.writable) cpu::fail(at.op, fmt::format("{} is an input and cannot be written", tensor_.name));
  probe.touch(cells_at(offset, size), {&tensor_.name, offset});
  std::copy_n(from, size, tensor_.data + offset);
}

}  // namespace tlc::sim
