// Checks for the simulator that subscripts stay in their tiles.
//
// Thread IR has addresses, but no tiles. A subscript that leaves its tile lands in another row or another
// tile, where it looks like a race or like nothing at all. So the reference interpreter has to find it.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/cpu/console.h"
#include "runtime/launch/binding.h"

namespace tlc {

// Throws tl::Error if an index or a slice of this launch leaves its tile. No pass has touched `program`. The
// launch's tensors stay as they are, and nothing runs if the ranges of all subscripts are proved to fit.
void check_tile_bounds(tile::ProgramOp program, const plan::Signature& signature, const Launch& launch,
                       const cpu::Console& console);

}  // namespace tlc
