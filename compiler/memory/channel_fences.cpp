#include "compiler/memory/channel_fences.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"

namespace tlc {
namespace {

using Matcher = llvm::function_ref<bool(Operation*)>;

bool has_reader(Value channel, Matcher matches) {
  return llvm::any_of(accesses_to(channel),
                      [&](const Access& access) { return !access.writes && matches(access.op); });
}
bool has_own_proxy(Operation* op) { return tile::engine_of(op).has_own_proxy; }
bool has_one_issuer(Operation* op) { return tile::engine_of(op).has_one_issuer; }
// Every lane waits for such a reader to end, and so knows that the whole warp has finished with the slot.
bool is_awaited_by_all(Operation* op) { return has_own_proxy(op) && !has_one_issuer(op); }

OpBuilder after(Operation* op) { return {op->getBlock(), std::next(op->getIterator())}; }

// Whether the producer may yet wait for the slot.
bool is_awaited(tile::ReleaseOp release) {
  if (is_persistent(kernel_of(release))) return true;
  const Value channel = release.getTile();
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

// Going back from `op` to the start of its block: true at a match, false where threads may read the channel.
std::optional<bool> meets_before_reads(Operation* op, Value channel, Matcher matches) {
  for (; op != nullptr; op = op->getPrevNode()) {
    if (matches(op)) return true;
    if (!has_reader(channel,
                    [&](Operation* reader) { return !is_awaited_by_all(reader) && op->isAncestor(reader); }))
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
  const Value channel = release.getTile();
  const auto settles = [&](Operation* op) {
    auto receive = dyn_cast<tile::ReceiveOp>(op);
    return matches(op) || (receive && receive.getTile() == channel && release.getAge() == 0);
  };
  for (Operation* op = release; !isa<scf::ForOp, tile::PointsOp>(op); op = op->getParentOp())
    if (const std::optional<bool> met = meets_before_reads(op->getPrevNode(), channel, settles)) return *met;
  return false;
}

void prepare_release(tile::ReleaseOp release) {
  if (!is_awaited(release)) return release.erase();
  const Value channel = release.getTile();
  OpBuilder builder(release);
  // Without a fence, the arrival can overtake an ordinary read, and TMA then overwrites what it reads.
  if (has_tma_loads(channel) && has_reader(channel, std::not_fn(has_own_proxy)) &&
      !follows(release, llvm::IsaPred<tile::FenceOp>))
    tile::FenceOp::create(builder, release.getLoc());
  // One lane speaks for the warp.
  if (has_reader(channel, has_one_issuer) ||
      (has_reader(channel, std::not_fn(is_awaited_by_all)) &&
       !follows(release, llvm::IsaPred<tile::BarrierOp, tile::ArriveOp, tile::WarpBarrierOp>)))
    tile::WarpBarrierOp::create(builder, release.getLoc());
}

// Whether the producer's own stores fill the channel, so that it can fence them itself.
bool is_stored(Value channel) { return !has_tma_loads(channel) && !is_filled_by_cp_async(channel); }

// Whether this waits for a tile that cp.async has written without a fence, and that TMA or wgmma will read.
bool needs_fence(Operation* op) {
  auto receive = llvm::dyn_cast_if_present<tile::ReceiveOp>(op);
  return receive && !has_tma_loads(receive.getTile()) && !is_stored(receive.getTile()) &&
         has_reader(receive.getTile(), has_own_proxy);
}

// One fence serves a run of waits.
void fence_after(tile::ReceiveOp receive) {
  Operation* next = receive->getNextNode();
  while (next != nullptr && next->getNumRegions() == 0 && (mlir::isPure(next) || isa<tile::LoadOp>(next)))
    next = next->getNextNode();
  OpBuilder builder = after(receive);
  if (needs_fence(receive) && !needs_fence(next)) tile::FenceOp::create(builder, receive.getLoc());
}

void await_own_copies(OpBuilder& builder, Location location) {
  const Value token = tile::CommitOp::create(builder, location, tile::Queue::CpAsync);
  tile::AwaitOp::create(builder, location, tile::Queue::CpAsync, 0, token, ValueRange());
}

void fence_producer(tile::RoleOp role) {
  const SmallVector<Value> channels = channels_of(kernel_of(role));
  // Where TMA usually fills a channel, the rare cp.async fences what it writes, so that the consumers never
  // need to.
  for (tile::CopyOp load : all_in<tile::CopyOp>(role)) {
    const Value channel = load.getDestination();
    if (load.getUnit() != tile::CopyUnit::CpAsync || !is_filled_by_both(channel)) continue;
    OpBuilder builder = after(load);
    await_own_copies(builder, load.getLoc());
    if (has_reader(channel, has_own_proxy)) tile::FenceOp::create(builder, load.getLoc());
    tile::DeliverOp::create(builder, load.getLoc(), channel);
  }
  for (tile::PublishOp publish : all_in<tile::PublishOp>(role)) {
    OpBuilder builder(publish);
    if (is_stored(publish.getTile()) && has_reader(publish.getTile(), has_own_proxy))
      tile::FenceOp::create(builder, publish.getLoc());
  }
  auto builder = OpBuilder::atBlockEnd(role.getBody());
  if (llvm::any_of(channels, is_filled_by_cp_async)) await_own_copies(builder, role.getLoc());
}

}  // namespace

void fence_channels(tile::KernelOp kernel) {
  for (const tile::ReleaseOp release : all_in<tile::ReleaseOp>(kernel)) prepare_release(release);
  for (const tile::ReceiveOp receive : all_in<tile::ReceiveOp>(kernel)) fence_after(receive);
  for (tile::RoleOp role : kernel.getOps<tile::RoleOp>())
    if (role.getRole() == tile::Role::Producer) fence_producer(role);
}

}  // namespace tlc
