// An instruction that changes nothing, and that ptxas does not look through.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// `value`, an integer, after a prmt that leaves each byte of its low word in place.
Value through_idle_move(OpBuilder& builder, Value value);

}  // namespace tlc
