// What can be proved of the sign and size of floats, through the tiles that hold them. Every answer leaves
// open that the value is NaN.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// For tile IR whose statements have become parallel loops. `at` is the operation that uses the value or reads
// the tile; the conditions of the branches around it count.
bool is_nonnegative(Value value_or_tile, Operation* at);
// Whether it lies in [0, infinity).
bool is_finite_and_nonnegative(Value value, Operation* at);

}  // namespace tlc
