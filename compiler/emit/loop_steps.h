// NVRTC 13.0 turns a value that grows by a run-time step in each turn of a loop into a running sum. If a
// branch uses such a value, it can add a constant to it twice. A step that seems to change is left alone.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// The operand of a loop, or of arithmetic in one, that is such a step. Null if none is.
Value step_to_hide(Operation* op);

}  // namespace tlc
