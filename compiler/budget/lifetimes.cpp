#include "compiler/budget/lifetimes.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

bool is_in_role(Operation* op, tile::Role role) {
  auto around = op->getParentOfType<tile::RoleOp>();
  return around && around.getRole() == role;
}

Operation* outermost_loop_or_itself(Operation* op) {
  while (auto loop = op->getParentOfType<scf::ForOp>()) op = loop;
  return op;
}

}  // namespace

Operation* start_of_channel(Value channel, tile::Role role) {
  SmallVector<Operation*> fills;
  for (Operation* user : channel.getUsers())
    if (isa<tile::AcquireOp, tile::ReceiveOp, tile::AdvanceOp>(user) && is_in_role(user, role))
      fills.push_back(user);
  // The blocks of a cluster write to each other, and are sure to agree only outside loops and branches.
  const bool is_outermost = llvm::any_of(channels_of(kernel_of(fills.front())), is_multicast);
  Block* block = nullptr;
  for (Operation* op = fills.front(); !isa<tile::PointsOp>(op); op = op->getParentOp()) {
    const bool holds_all =
        llvm::all_of(fills, [&](Operation* fill) { return op->getBlock()->findAncestorOpInBlock(*fill); });
    if (is_outermost || pipeline_of(op)) block = nullptr;
    if (block == nullptr && holds_all) block = op->getBlock();
  }
  for (Operation*& fill : fills) fill = block->findAncestorOpInBlock(*fill);
  return *llvm::min_element(fills, [](Operation* first, Operation* second) {
    return first != second && first->isBeforeInBlock(second);
  });
}

Interval lifetime(Value tile, const Intervals& intervals, bool has_handovers) {
  Interval interval = intervals.of(tile).value_or(Interval{0, 0});
  const tile::KernelOp kernel = kernel_of(tile.getDefiningOp());
  // A block that goes on after the cluster has met cannot tell when the others have read its tile.
  for (Operation* user : tile.getUsers())
    if (auto peer = dyn_cast<tile::PeerOp>(user); peer && peer.getRank() == 0)
      interval.end = intervals.of(kernel).end;
  if (!is_channel(tile)) return interval;
  if (!has_handovers) {
    for (Operation* user : tile.getUsers())
      interval.end = std::max(interval.end, intervals.of(outermost_loop_or_itself(user)).end);
    return {0, is_persistent(kernel) ? intervals.of(kernel).end : interval.end};
  }
  Operation* start = start_of_channel(tile, tile::Role::Consumer);
  interval = intervals.of(start);
  // A slot is released after its last reader.
  for (Operation* user : tile.getUsers())
    if (Operation* statement = start->getBlock()->findAncestorOpInBlock(*user))
      interval.end = std::max(interval.end, intervals.of(statement).end);
  return interval;
}

}  // namespace tlc
