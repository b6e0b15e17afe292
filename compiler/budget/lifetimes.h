// When the bytes of a shared tile are its own.
#pragma once

#include "compiler/analysis/liveness.h"

namespace tlc {

// The statement of a role before which a channel holds nothing. It lies at the same place in both roles, and
// in no pipelined loop.
Operation* start_of_channel(Value channel, tile::Role role);

// Positions among the consumers' statements. Unless it waits at a tl.handover, the producer may fill a
// channel at any time before the consumers ask for it, and again for the next point while they finish this
// one.
Interval lifetime(Value tile, const Intervals& intervals, bool has_handovers);

}  // namespace tlc
