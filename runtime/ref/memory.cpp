#include "runtime/ref/memory.h"

#include "runtime/cpu/report.h"

namespace tlc::ref {
namespace {

// "c[3, 5]". The strides of a buffer that is written nest, so the largest decides first.
std::string element_name(const Storage& storage, int64_t offset) {
  if (storage.shape.empty()) return storage.name;
  auto dims = llvm::to_vector(llvm::seq(storage.shape.size()));
  llvm::sort(dims,
             [&](size_t a, size_t b) { return std::abs(storage.strides[a]) > std::abs(storage.strides[b]); });
  for (const size_t dim : dims)
    offset -= std::min<int64_t>(storage.strides[dim], 0) * (storage.shape[dim] - 1);
  std::vector<int64_t> indices(dims.size());
  for (const size_t dim : dims) {
    const int64_t stride = std::abs(storage.strides[dim]);
    if (stride == 0 || storage.shape[dim] == 1) continue;
    indices[dim] = storage.strides[dim] > 0 ? offset / stride : storage.shape[dim] - 1 - (offset / stride);
    offset %= stride;
  }
  return fmt::format("{}[{}]", storage.name, fmt::join(indices, ", "));
}

}  // namespace

bool Memory::conflicts(const Storage& storage, Stamp other, uint64_t actor) const {
  if (other.actor >= loop_) return other.actor != actor;
  return storage.tensor != nullptr && other.actor >= kernel_start_ && other.actor < point_;
}

bool Memory::note_read(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at) {
  History& history = storage.history[offset];
  const uint64_t actor = first_lane_ + lane;
  if (conflicts(storage, history.write, actor))
    fail_conflict(storage, offset, at, "reads", history.write, "writes");
  // A read by another grid point stays on record: it conflicts with every later write.
  if (!conflicts(storage, history.read, actor)) {
    history.read = {actor, at.number};
  } else if (history.read.actor >= loop_) {
    history.read = {loop_, at.number};
  }
  return history.write.actor != 0;
}

void Memory::note_write(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at) {
  History& history = storage.history[offset];
  const uint64_t actor = first_lane_ + lane;
  if (conflicts(storage, history.write, actor))
    fail_conflict(storage, offset, at, "writes", history.write, "writes");
  if (conflicts(storage, history.read, actor))
    fail_conflict(storage, offset, at, "writes", history.read, "reads");
  history.write = {actor, at.number};
}

void Memory::write_tensor(Storage& storage, int64_t offset, cpu::Element element,
                          const cpu::Instruction& at) {
  if (!storage.tensor->writable)
    cpu::fail(at.op, fmt::format("{} is an input and cannot be written", storage.name));
  if (element.poison)
    executor_.fail_undefined(element.poison, at, "what is stored in " + element_name(storage, offset));
  const int bytes = storage.tensor->element_bytes;
  cpu::store_bits(storage.tensor->data + (offset * bytes), bytes, element.bits);
}

void Memory::fail_conflict(const Storage& storage, int64_t offset, const cpu::Instruction& at,
                           const char* verb, Stamp other, const char* other_verb) const {
  const bool iterations = other.actor >= loop_;
  cpu::fail(at.op,
            fmt::format("one {} {} {}, which another {}; they run in no order, so {}",
                        iterations ? "iteration of a parallel loop" : "grid point", verb,
                        element_name(storage, offset), other_verb,
                        iterations ? "split the loop, or use a reduction or a serial loop"
                                   : "give each its own elements, or use a second kernel"),
            code_.instructions()[other.instruction].op, fmt::format("the other {} it here", other_verb));
}

}  // namespace tlc::ref
