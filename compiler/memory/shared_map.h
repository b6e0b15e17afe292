// Where things lie in a block's shared memory: the tiles, and after them the control area.
#pragma once

#include "compiler/analysis/views.h"

namespace tlc {

inline int64_t offset_of(Value tile) { return alloc_of(tile).getOffsetAttr().getInt(); }
inline int64_t ring_bytes(Value tile) { return slots_of(tile) * slot_bytes(tile); }
// Whether two allocated tiles have bytes in common.
bool share_bytes(Value a, Value b);

// The queue's tickets reach the threads through a channel of their own.
inline constexpr int64_t kTicketSlots = 2;

// Unit attributes of a tl.barrier that is only a half of one. At the first a warp says that it has arrived,
// and at the second it waits until all have.
inline constexpr llvm::StringLiteral kArrives = "tl.arrives";
inline constexpr llvm::StringLiteral kWaits = "tl.waits";
// A unit attribute of a tl.staged_store whose staging an earlier one may still be reading.
inline constexpr llvm::StringLiteral kStagingInUse = "tl.staging_in_use";

struct ControlArea {
  ControlArea(tile::KernelOp kernel, int64_t tiles_end);
  // For a kernel whose tiles have their offsets.
  explicit ControlArea(tile::KernelOp kernel);

  // Each slot of a channel has a full and an empty mbarrier, side by side.
  DenseMap<Value, int64_t> mbarriers;
  std::optional<int64_t> meeting;  // the mbarrier of barriers that come in halves
  int64_t ticket_mbarriers = 0;
  std::optional<int64_t> tickets;  // those of a queue, or the one that gives a block its point
  int64_t end = 0;
};

}  // namespace tlc
