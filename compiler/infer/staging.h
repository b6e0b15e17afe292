// The way out whenever threads need elements of a fragment that they do not hold.
#pragma once

#include "compiler/tile/ops.h"

namespace tlc {

// Makes `statement` use a shared copy of `fragment`, and returns the loops that fill the copy before it
// and read it back after it. They have the fragment's layout, if it has one.
SmallVector<tile::ParallelOp, 2> stage_through_shared(Operation* statement, Value fragment);

}  // namespace tlc
