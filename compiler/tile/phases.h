// The phases that a kernel passes through. Each pass needs one, and the verifier holds a kernel to its own.
#pragma once

#include "compiler/tile/ops.h"

namespace tlc::tile {

inline Phase phase_of(KernelOp kernel) { return kernel.getPhase().value_or(Phase::Written); }

// That the kernel has all that its phase and the earlier ones promise.
LogicalResult verify_phase(KernelOp kernel);

}  // namespace tlc::tile
