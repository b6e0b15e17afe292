#include "compiler/budget/shared_map.h"

#include "compiler/analysis/channels.h"
#include "compiler/target/target.h"

namespace tlc {
namespace {

int64_t end_of_tiles(tile::KernelOp kernel) {
  int64_t end = 0;
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (alloc.getOffset()) end = std::max(end, offset_of(alloc) + ring_bytes(alloc));
  return end;
}

}  // namespace

bool share_bytes(Value a, Value b) {
  return offset_of(a) < offset_of(b) + ring_bytes(b) && offset_of(b) < offset_of(a) + ring_bytes(a);
}

ControlArea::ControlArea(tile::KernelOp kernel, int64_t tiles_end, bool has_handovers) : end(tiles_end) {
  auto take = [&](int64_t bytes) { return std::exchange(end, end + bytes); };
  for (const Value channel : channels_of(kernel))
    mbarriers[channel] = take(slots_of(channel) * 2 * kMbarrierBytes);
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (alloc.getPosted()) mbarriers[alloc] = take(slots_of(alloc) * 2 * kMbarrierBytes);
  if (llvm::any_of(kernel.getOps<tile::AllocOp>(), std::mem_fn(&tile::AllocOp::getExchanged)))
    meeting = take(kMbarrierBytes);
  if (has_handovers) handover = take(kMbarrierBytes);
  if (kernel.getTakesTickets()) tickets = take(sizeof(uint32_t));
  if (kernel.getPersistence() != tile::Persistence::Queue) return;
  ticket_mbarriers = take(kTicketSlots * 2 * kMbarrierBytes);
  tickets = take(kTicketSlots * static_cast<int64_t>(sizeof(uint32_t)));
}

ControlArea::ControlArea(tile::KernelOp kernel)
    : ControlArea(kernel, end_of_tiles(kernel), contains<tile::HandoverOp>(kernel)) {}

}  // namespace tlc
