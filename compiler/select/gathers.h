// Reads whose subscripts come from a table, as copies that can run ahead.
#pragma once

#include "compiler/tile/ops.h"

namespace tlc {

// Whether the load reads rows that a table names, in runs that cp.async can take.
bool is_gatherable(tile::LoadOp load, tile::ParallelOp loop);
// A copy before the loop fetches all that the load reads, and the load then reads this tile.
void gather_through(Value tile, tile::LoadOp load, tile::ParallelOp loop);

}  // namespace tlc
