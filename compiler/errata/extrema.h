// ptxas joins two signed 32-bit minima, or two maxima, into one VIMNMX3, and loses the minus of a
// negated operand. NVRTC finds extrema and negations in many spellings, so only its PTX shows the danger.
#pragma once

#include "compiler/thread/ops.h"

namespace tlc {

// Whether ptxas can make that mistake in this PTX.
bool may_lose_minus(StringRef ptx);

// Hides from ptxas that an integer is a minimum or a maximum.
LogicalResult hide_extrema(thread::KernelOp kernel);

}  // namespace tlc
