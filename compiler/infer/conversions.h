// Brings each fragment to the threads that a parallel loop indexes it in, and back.
#pragma once

#include "compiler/tile/ops.h"

namespace tlc {

// Every loop and fragment has a layout. A loop may get another, if less then has to move.
void convert_for_loops(tile::KernelOp kernel);

}  // namespace tlc
