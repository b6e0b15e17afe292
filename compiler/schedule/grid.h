// What `plan_grid` leaves for later passes.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// A unit attribute of a kernel whose persistence the compiler chose, and may therefore give up.
inline constexpr llvm::StringLiteral kPersistentByChoice = "tl.persistent_by_choice";

}  // namespace tlc
