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

struct ControlArea {
  ControlArea(tile::KernelOp kernel, int64_t tiles_end, bool has_handovers);
  // For a kernel whose tiles have their offsets.
  explicit ControlArea(tile::KernelOp kernel);

  // Each slot of a channel has a full and an empty mbarrier, side by side.
  DenseMap<Value, int64_t> mbarriers;
  std::optional<int64_t> meeting;   // the mbarrier of barriers that come in halves
  std::optional<int64_t> handover;  // the mbarrier at which both roles meet
  int64_t ticket_mbarriers = 0;
  std::optional<int64_t> tickets;  // those of a queue, or the one that gives a block its point
  int64_t end = 0;
};

}  // namespace tlc
