// Checks for the simulator that subscripts stay in their tiles.
//
// Thread IR has addresses, but no tiles. A subscript that leaves its tile lands in another row or another
// tile, where it looks like a race or like nothing at all. So the reference interpreter has to find it.
#pragma once

#include "runtime/cpu/common/console.h"
#include "runtime/jit/compile/module.h"
#include "runtime/launcher/binding/binding.h"

namespace tlc {

// Calls `simulate`, and then throws tl::Error, in place of any of its own, if an index or a slice of this
// launch leaves its tile. No pass has touched `source`. That costs nothing if all subscripts are proved to
// fit.
void with_tile_bounds_checked(ParsedModule& source, const plan::Signature& signature, const Launch& launch,
                              cpu::Console& console, llvm::function_ref<void()> simulate);

}  // namespace tlc
