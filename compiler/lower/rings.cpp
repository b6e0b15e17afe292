#include "compiler/lower/rings.h"

#include "compiler/analysis/channels.h"

namespace tlc {
namespace {

constexpr int kSlot = 0;
constexpr int kPhase = 1;

// Among the readers of a channel. What is still a copy at this point is a TMA store.
bool has_reader(Value channel, llvm::function_ref<bool(Operation*)> matches) {
  return llvm::any_of(accesses_to(channel),
                      [&](const Access& access) { return !access.writes && matches(access.op); });
}
bool reads_asynchronously(Operation* op) { return is_wgmma(op) || isa<tile::CopyOp>(op); }

// Whether this waits for a tile that threads have written without a fence, and that TMA or wgmma will read.
bool needs_fence(Operation* op) {
  auto receive = llvm::dyn_cast_if_present<tile::ReceiveOp>(op);
  return receive && !has_tma_loads(receive.getTile()) && has_reader(receive.getTile(), reads_asynchronously);
}

// Whether the producer may yet wait for the slot.
bool is_awaited(tile::ReleaseOp release) {
  if (is_persistent(kernel_of(release))) return true;
  const Value channel = tile::root_of(release.getTile());
  auto receives = [&](Operation* scope) {
    return llvm::any_of(all_in<tile::ReceiveOp>(scope),
                        [&](tile::ReceiveOp op) { return op.getTile() == channel; });
  };
  for (Operation* op = release; !isa<tile::PointsOp>(op); op = op->getParentOp()) {
    if (isa<scf::ForOp>(op)) return true;
    for (Operation* later = op->getNextNode(); later != nullptr; later = later->getNextNode())
      if (receives(later)) return true;
  }
  return false;
}

// Whether the channel's slots can only be empty yet.
bool is_first_use(tile::AcquireOp acquire) {
  const tile::KernelOp kernel = kernel_of(acquire);
  return !is_persistent(kernel) && !acquire->getParentOfType<scf::ForOp>() &&
         *llvm::find_if(all_in<tile::AcquireOp>(kernel), [&](tile::AcquireOp other) {
           return other.getTile() == acquire.getTile();
         }) == acquire;
}

// Without a fence, the arrival can overtake an ordinary read, and TMA then overwrites what it reads.
bool follows_plain_reads(tile::ReleaseOp release) {
  const Value channel = tile::root_of(release.getTile());
  return has_tma_loads(channel) && has_reader(channel, std::not_fn(reads_asynchronously));
}

// Unit attributes of a release that has been lowered with a fence, and with a sync_warp.
constexpr llvm::StringLiteral kFences = "tl.fences";
constexpr llvm::StringLiteral kGathers = "tl.gathers";

bool fences(Operation* op) { return isa<tile::FenceOp>(op) || op->hasAttr(kFences); }

// Whether the lanes of a warp learn there what the others have done.
bool gathers(Operation* op) {
  return isa<tile::BarrierOp>(op) ? !op->hasAttr(kWaits) : op->hasAttr(kGathers);
}

using Matcher = llvm::function_ref<bool(Operation*)>;

// Going back from `op` to the start of its block: true at a match, false where threads may read the channel.
std::optional<bool> meets_before_reads(Operation* op, Value channel, Matcher matches) {
  for (; op != nullptr; op = op->getPrevNode()) {
    if (matches(op)) return true;
    if (!has_reader(channel, [&](Operation* reader) { return !is_wgmma(reader) && op->isAncestor(reader); }))
      continue;
    if (!isa<scf::ForOp, scf::IfOp>(op)) return false;
    for (mlir::Region& region : op->getRegions())
      if (!region.empty() && meets_before_reads(&region.front().back(), channel, matches) == false)
        return false;
  }
  return std::nullopt;
}

// Whether a match lies between the release and each read of its slot.
bool follows(tile::ReleaseOp release, Matcher matches) {
  const Value channel = tile::root_of(release.getTile());
  const auto settles = [&](Operation* op) {
    auto receive = dyn_cast<tile::ReceiveOp>(op);
    return matches(op) || (receive && receive.getTile() == channel && !op->hasAttr(kAhead) &&
                           View(release.getTile()).age == 0);
  };
  for (Operation* op = release; !isa<scf::ForOp, tile::PointsOp>(op); op = op->getParentOp())
    if (const std::optional<bool> met = meets_before_reads(op->getPrevNode(), channel, settles)) return *met;
  return false;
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
  code.role().walk([&](Operation* op) {
    if (!isa<tile::RotateOp, tile::AcquireOp, tile::ReceiveOp>(op) ||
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

void lower_either_load(Lowering& code, tile::CopyOp load) {
  const Value channel = tile::root_of(load.getDestination());
  if (load.getUnit() == tile::CopyUnit::Tma) {
    code.in_one_thread([&] { expect_bytes(code, channel); });
    return lower_copy(code, load);
  }
  // This is the rare side. It fences what it writes, so that the consumers never need to.
  lower_copy(code, load);
  code.make<thread::CommitOp>(thread::Queue::CpAsync);
  code.make<thread::WaitOp>(thread::Queue::CpAsync, 0);
  if (has_reader(channel, reads_asynchronously)) code.make<thread::FenceOp>(thread::Fence::AsyncProxy);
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

void lower_receive(Lowering& code, tile::ReceiveOp receive) {
  Ring ring = Ring::of(code, receive.getTile());
  if (receive->hasAttr(kAhead)) return ring.wait_until_next_is_full();
  ring.rotate();
  if (!receive->hasAttr(kArrived)) ring.wait_until_full();
  // One fence serves a run of waits.
  Operation* next = receive->getNextNode();
  while (next != nullptr && next->getNumRegions() == 0 && next->getNumResults() > 0)
    next = next->getNextNode();
  if (needs_fence(receive) && !needs_fence(next)) code.make<thread::FenceOp>(thread::Fence::AsyncProxy);
}

void lower_release(Lowering& code, tile::ReleaseOp release) {
  if (!is_awaited(release)) return;
  const Value slot = release.getTile();
  const Value channel = tile::root_of(slot);
  if (follows_plain_reads(release) && !follows(release, fences)) {
    code.make<thread::FenceOp>(thread::Fence::AsyncProxy);
    release->setAttr(kFences, code.getUnitAttr());
  }
  // One lane speaks for the warp. Every lane has waited for a wgmma, but only one for a TMA store.
  if (has_reader(channel, llvm::IsaPred<tile::CopyOp>) ||
      (has_reader(channel, std::not_fn(is_wgmma)) && !follows(release, gathers))) {
    code.make<thread::SyncWarpOp>();
    release->setAttr(kGathers, code.getUnitAttr());
  }
  const Int empty = Ring::of(code, channel).empty(View(slot).age);
  if (!is_multicast(channel)) {
    code.make<thread::MbarrierArriveOp>(empty, code.lane().equals(0), Value());
    return;
  }
  const int blocks = cluster_size(code.kernel);
  const Value active = code.lane().below(blocks);
  code.make<thread::MbarrierArriveOp>(empty, active, code.lane() % blocks);
}

}  // namespace tlc
