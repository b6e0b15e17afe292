// Channels: rings of shared tiles that the producer fills and the consumers read.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

inline bool is_channel(Value buffer) { return is_in(buffer, tile::Space::Channel); }
inline bool is_multicast(Value channel) { return alloc_of(channel).getMulticast(); }

SmallVector<Value> channels_of(tile::KernelOp kernel);
// The copies that write a tile.
SmallVector<tile::CopyOp> copies_into(Value root);
inline bool is_channel_load(Operation* op) {
  auto copy = dyn_cast<tile::CopyOp>(op);
  return copy && is_channel(copy.getDestination());
}
bool has_tma_loads(Value channel);
// By that engine alone.
bool is_filled_by_tma(Value channel);
bool is_filled_by_cp_async(Value channel);
// By TMA for some slots, and by cp.async for the others.
bool is_filled_by_both(Value channel);

// The values that decide whether, how often and from where a load runs: its operands, and the bounds and
// conditions around it, with all that they are computed from.
llvm::SetVector<Value> control_of(tile::CopyOp load);
// What writes the value, if it is a variable.
SmallVector<Operation*> assignments_to(Value value);

}  // namespace tlc
