// Describes where the tiles of a kernel live, once it is ready to be lowered.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/inspect/explain/bank_conflicts.h"
#include "runtime/inspect/explain/sources.h"

namespace tlc::explain {

Json describe_fragments(tile::KernelOp kernel, Sources& sources);

// The shared tiles, and the consumers' accesses to them in order.
Json describe_shared_memory(tile::KernelOp kernel, Sources& sources);
// Lowering decides which instructions access a tile. This adds each to its tile in that description.
void add_instructions(Json& memory, ArrayRef<SharedInstruction> instructions, Sources& sources);

}  // namespace tlc::explain
