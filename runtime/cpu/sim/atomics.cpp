// Atomics on shared and global memory, and what their acquires and releases tell of other blocks.
#include "runtime/cpu/common/atomics.h"

#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {
namespace {

// The values of an atomic, of which a vector has one for each of its elements.
template <class Op>
struct Operands {
  explicit Operands(const Instruction& at)
      : op(cast<Op>(at.op)),
        kind(static_cast<tile::Atomic>(op.getKind())),
        type(cpu::scalar_type(op.getValues().empty() ? op.getOld().getType() : op.getValues()[0].getType())),
        slots(ArrayRef(at.operands).take_back(op.getValues().size())),
        count(kind == tile::Atomic::Add ? static_cast<int>(slots.size()) : 1) {}

  cpu::Element after(cpu::Element old, cpu::Executor& executor, int lane, int element) {
    const auto values = llvm::map_to_vector(slots.drop_front(element),
                                            [&](cpu::Slot slot) { return executor[slot].get(lane); });
    return cpu::after_atomic(kind, type, op.getIsUnsigned(), old, values);
  }

  Op op;
  tile::Atomic kind;
  cpu::ScalarType type;
  ArrayRef<cpu::Slot> slots;
  int count;
};

}  // namespace

cpu::Element Warp::update_global(GlobalMemory& memory, int64_t offset, int size, Probe& probe,
                                 const Instruction& at,
                                 llvm::function_ref<cpu::Element(cpu::Element)> update) {
  probe.make_atomic();
  const cpu::Element old = memory.begin_atomic(offset, size, probe, at);
  const cpu::Element result = update(old);
  if (result.poison)
    executor_.fail_undefined(result.poison, at,
                             fmt::format("what is stored at byte {} of {}", offset, memory.tensor().name));
  memory.replace(offset, size, result.bits);
  return old;
}

void Warp::atomic_shared(const Instruction& at) {
  Operands<thread::AtomicSharedOp> operands(at);
  const int size = operands.type.bytes();
  const Mask lanes = predicate(at, 1);
  const Lanes& addresses = address(at, 0, lanes);
  for (const cpu::Slot slot : at.results) executor_[slot].fill({});
  for (const int lane : LanesOf{lanes}) {
    Probe access = thread_probe(at, lane, true);
    access.make_atomic();
    const Bytes bytes = block_.shared.access(addresses.bits[lane], size, access, at);
    const cpu::Element old = bytes.load(0, size, at);
    bytes.store(0, size, operands.after(old, executor_, lane, 0));
    for (const cpu::Slot slot : at.results) executor_[slot].set(lane, old);
  }
}

void Warp::atomic_global(const Instruction& at) {
  Operands<thread::AtomicGlobalOp> operands(at);
  const thread::Order order = operands.op.getOrder();
  const int size = operands.type.bytes();
  const auto cluster = static_cast<uint32_t>(block_.index / cluster_.blocks.size());
  const Mask lanes = predicate(at, 2);
  const Lanes& offsets = address(at, 1, lanes);
  for (const cpu::Slot slot : at.results) executor_[slot].fill({});
  for (const int lane : LanesOf{lanes}) {
    GlobalMemory& memory = global(at, 0, lane);
    const auto offset = static_cast<int64_t>(offsets.bits[lane]);
    memory.check_range(offset, size * operands.count, at);
    if (order == thread::Order::Acquire || order == thread::Order::AcquireRelease)
      Releases::acquire(clocks_, lane, cluster, memory.released(offset));
    Probe access = thread_probe(at, lane, true);
    for (int element = 0; element < operands.count; ++element) {
      const cpu::Element old =
          update_global(memory, offset + (int64_t{element} * size), size, access, at,
                        [&](cpu::Element found) { return operands.after(found, executor_, lane, element); });
      for (const cpu::Slot slot : at.results) executor_[slot].set(lane, old);
    }
    if (order == thread::Order::Release || order == thread::Order::AcquireRelease)
      launch_.log.releases().release(clocks_, lane, cluster, memory.released(offset));
  }
}

}  // namespace tlc::sim
