#include "compiler/lower/rings.h"

#include "compiler/analysis/channels.h"

namespace tlc {
namespace {

constexpr int kSlot = 0;
constexpr int kPhase = 1;

// Whether the channel's slots can only be empty yet.
bool is_first_use(tile::AcquireOp acquire) {
  const tile::KernelOp kernel = kernel_of(acquire);
  return !is_persistent(kernel) && !acquire->getParentOfType<scf::ForOp>() &&
         *llvm::find_if(all_in<tile::AcquireOp>(kernel), [&](tile::AcquireOp other) {
           return other.getTile() == acquire.getTile();
         }) == acquire;
}

void expect_bytes(Lowering& code, Value channel) {
  code.make<thread::MbarrierExpectOp>(Ring::of(code, channel).full(),
                                      tile::buffer_type(channel).elements() * element_bytes(channel));
}

}  // namespace

Value Ring::declare_cursor(Lowering& code, const llvm::Twine& name, int64_t slots) {
  const Value cursor = code.declare_registers(name + "_ring", 2, code.getI32Type());
  for (const auto& [index, start] :
       {std::pair<int, int64_t>(kSlot, slots - 1), std::pair<int, int64_t>(kPhase, 1)}) {
    const Value value = code.i32(start);
    code.make<thread::SetOp>(value, cursor, code.i32(index));
  }
  return cursor;
}

Ring Ring::of(Lowering& code, Value tile) {
  return {code, code.cursors.lookup(tile), slots_of(tile), code.control.mbarriers.lookup(tile)};
}

void Ring::initialize(Lowering& code, int64_t mbarriers, int64_t slots, int64_t writers, int64_t readers) {
  code.repeat(slots, [&](Int slot) {
    const Int full = code.shared(mbarriers) + slot * (2 * kMbarrierBytes);
    code.make<thread::MbarrierInitOp>(full, writers);
    code.make<thread::MbarrierInitOp>(full + kMbarrierBytes, readers);
  });
}

Int Ring::slot(int64_t age) {
  if (slots_ == 1) return code_.i32(0);
  const Int current = code_.integer(code_.make<thread::GetOp>(code_.getI32Type(), cursor_, code_.i32(kSlot)));
  return age == 0 ? current : code_.select(current.below(age), current + slots_, current) - age;
}

Int Ring::phase() {
  return code_.integer(code_.make<thread::GetOp>(code_.getI32Type(), cursor_, code_.i32(kPhase)));
}

std::pair<Int, Int> Ring::next() {
  const Int following = slot() + 1;
  const Int old_phase = phase();
  const Value wraps = following.equals(slots_);
  const Int new_slot = code_.select(wraps, code_.i32(0), following);
  return {new_slot, code_.select(wraps, old_phase ^ 1, old_phase)};
}

void Ring::rotate() {
  const auto [new_slot, new_phase] = next();
  code_.make<thread::SetOp>(new_slot, cursor_, code_.i32(kSlot));
  code_.make<thread::SetOp>(new_phase, cursor_, code_.i32(kPhase));
}

void Ring::wait_until_empty() {
  const Int mbarrier = empty();
  code_.make<thread::MbarrierWaitOp>(mbarrier, phase() ^ 1);
}

void Ring::wait_until_full() {
  const Int mbarrier = full();
  code_.make<thread::MbarrierWaitOp>(mbarrier, phase());
}

void Ring::advance_and_wait() {
  rotate();
  wait_until_full();
}

void Ring::wait_until_next_is_full() {
  const auto [new_slot, new_phase] = next();
  const Int mbarrier = mbarriers_of(new_slot);
  code_.make<thread::MbarrierWaitOp>(mbarrier, new_phase);
}

void initialize_channels(Lowering& code) {
  const int64_t warps = consumer_threads(code.kernel) / kWarpSize;
  for (const Value channel : channels_of(code.kernel)) {
    Ring::initialize(code, code.control.mbarriers.lookup(channel), slots_of(channel),
                     (has_tma_loads(channel) ? 1 : 0) + (is_filled_by_tma(channel) ? 0 : kWarpgroupSize),
                     warps * (is_multicast(channel) ? cluster_size(code.kernel) : 1));
  }
}

void declare_cursors(Lowering& code) {
  for (const Value tile : code.kernel.getOps<tile::AllocOp>())
    if (is_posted(tile)) code.cursors[tile] = Ring::declare_cursor(code, tile::name_of(tile), slots_of(tile));
  code.role().walk([&](Operation* op) {
    if (!isa<tile::RotateOp, tile::AcquireOp, tile::ReceiveOp, tile::AdvanceOp>(op) ||
        code.cursors.contains(op->getOperand(0)))
      return;
    const Value tile = op->getOperand(0);
    code.cursors[tile] = Ring::declare_cursor(code, tile::name_of(tile), slots_of(tile));
  });
}

void lower_acquire(Lowering& code, tile::AcquireOp acquire) {
  const Value channel = acquire.getTile();
  Ring ring = Ring::of(code, channel);
  ring.rotate();
  const auto wait = [&] {
    if (!is_first_use(acquire)) ring.wait_until_empty();
  };
  if (!is_filled_by_tma(channel)) return wait();
  // A warp that waited without being needed could fall a whole phase behind.
  code.in_one_thread([&] { expect_bytes(code, channel); }, wait);
}

void announce_tma_load(Lowering& code, Value channel) {
  if (is_filled_by_both(channel)) code.in_one_thread([&] { expect_bytes(code, channel); });
}

void lower_deliver(Lowering& code, Value channel) {
  const Int full = Ring::of(code, channel).full();
  code.make<thread::MbarrierArriveOp>(full, code.is_first_thread(), Value());
}

void lower_publish(Lowering& code, Value channel) {
  if (is_filled_by_tma(channel)) return;
  const Int full = Ring::of(code, channel).full();
  if (is_filled_by_cp_async(channel))
    code.make<thread::CpAsyncArriveOp>(full);
  else
    code.make<thread::MbarrierArriveOp>(full, code.boolean(true), Value());
}

void arrive_by_warp(Lowering& code, Int mbarrier, int blocks) {
  if (blocks == 1) {
    code.make<thread::MbarrierArriveOp>(
        mbarrier, code.single_thread ? code.boolean(true) : code.lane().equals(0), Value());
  } else if (code.single_thread) {
    code.repeat(blocks,
                [&](Int rank) { code.make<thread::MbarrierArriveOp>(mbarrier, code.boolean(true), rank); });
  } else {
    const Value active = code.lane().below(blocks);
    code.make<thread::MbarrierArriveOp>(mbarrier, active, code.lane() % blocks);
  }
}

void lower_release(Lowering& code, tile::ReleaseOp release) {
  const Value channel = release.getTile();
  const Int empty = Ring::of(code, channel).empty(static_cast<int64_t>(release.getAge()));
  arrive_by_warp(code, empty, is_multicast(channel) ? cluster_size(code.kernel) : 1);
}

}  // namespace tlc
