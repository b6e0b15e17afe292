// ptxas 13.0 joins two signed 32-bit minima, or two maxima, into one VIMNMX3, and loses the minus of a
// negated operand. NVRTC finds extrema and negations in many spellings, so only its PTX shows the danger.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// Whether ptxas can make that mistake in this PTX.
bool may_lose_minus(StringRef ptx);

// Whether NVRTC can make an extremum of this operation: it is one, or it orders two integers, and it does not
// become a constant when loops are unrolled.
bool may_become_extremum(Operation* op);

}  // namespace tlc
