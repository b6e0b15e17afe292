#include "runtime/cpu/ref/memory.h"

#include "runtime/cpu/common/report.h"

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
  if (storage.tensor == nullptr || other.actor < kernel_start_ || other.actor >= point_) return false;
  const uint64_t earlier = other.actor;
  for (auto after = std::ranges::upper_bound(releases_, earlier, {}, &Released::end);
       after != releases_.end() && after->point <= earlier; ++after)
    if (past_.knows(after->release)) return false;
  return true;
}

void Memory::add_to(Stamp& record, const Storage& storage, uint64_t actor, const cpu::Instruction& at) const {
  // One by another grid point stays on record: it conflicts with every later write.
  if (!conflicts(storage, record, actor)) {
    record = {actor, at.number};
  } else if (record.actor >= loop_) {
    record = {loop_, at.number};
  }
}

cpu::Element Memory::atomic(Storage& storage, int64_t offset, int lane, tile::Order order,
                            const cpu::Instruction& at,
                            llvm::function_ref<cpu::Element(cpu::Element)> update) {
  if (order == tile::Order::Acquire || order == tile::Order::AcquireRelease)
    past_.join(storage.released[offset]);
  bool written = true;
  if (storage.watched) {
    History& history = storage.history[offset];
    const uint64_t actor = first_lane_ + lane;
    if (conflicts(storage, history.write, actor))
      fail_conflict(storage, offset, at, "has an atomic on", history.write, "writes");
    if (conflicts(storage, history.read, actor))
      fail_conflict(storage, offset, at, "has an atomic on", history.read, "reads");
    written = history.write.actor != 0 || history.atomic.actor != 0;
    add_to(history.atomic, storage, actor, at);
  }
  const cpu::Element old = fetch(storage, offset, written, at);
  if (storage.tensor == nullptr)
    storage.elements[offset] = update(old);
  else
    write_tensor(storage, offset, update(old), at);
  if (order == tile::Order::Release || order == tile::Order::AcquireRelease) {
    cpu::Past& released = storage.released[offset];
    released.join(past_);
    releases_.push_back({point_, next_actor_, chains_.release(released)});
    scalar_actor_ = first_lane_ = next_actor_++;
  }
  return old;
}

bool Memory::note_read(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at) {
  History& history = storage.history[offset];
  const uint64_t actor = first_lane_ + lane;
  if (conflicts(storage, history.write, actor))
    fail_conflict(storage, offset, at, "reads", history.write, "writes");
  if (conflicts(storage, history.atomic, actor))
    fail_conflict(storage, offset, at, "reads", history.atomic, "updates");
  add_to(history.read, storage, actor, at);
  return history.write.actor != 0 || history.atomic.actor != 0;
}

void Memory::note_write(Storage& storage, int64_t offset, int lane, const cpu::Instruction& at) {
  History& history = storage.history[offset];
  const uint64_t actor = first_lane_ + lane;
  if (conflicts(storage, history.write, actor))
    fail_conflict(storage, offset, at, "writes", history.write, "writes");
  if (conflicts(storage, history.read, actor))
    fail_conflict(storage, offset, at, "writes", history.read, "reads");
  if (conflicts(storage, history.atomic, actor))
    fail_conflict(storage, offset, at, "writes", history.atomic, "updates");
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
