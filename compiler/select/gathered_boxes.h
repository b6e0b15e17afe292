// Gathers that are boxes after all, so that TMA can load them.
#pragma once

#include "compiler/tile/schedule_ops.h"

namespace tlc {

// If the load is of a gather that only reshapes a box, or that puts zeros beyond rows which the launch fixes,
// and TMA can load that box: a view to take the gather's place. Otherwise null.
Value box_of_gather(tile::CopyOp load);

}  // namespace tlc
