// What passes tell each other about persistent kernels.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// A unit attribute of a kernel whose persistence the compiler chose, and may therefore give up.
inline constexpr llvm::StringLiteral kPersistentByChoice = "tl.persistent_by_choice";

// A unit attribute of a kernel whose blocks each take a ticket for their point.
inline constexpr llvm::StringLiteral kTakesTickets = "tl.takes_tickets";

// A unit attribute of a fragment or variable that keeps its contents from one grid point to the next.
inline constexpr llvm::StringLiteral kOutlivesPoint = "tl.outlives_point";

}  // namespace tlc
