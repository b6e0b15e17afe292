// NVRTC turns `x < 0 ? x : 0` into min(x, 0), and `x > -0 ? x : -0` into max(x, -0). The instructions take -0
// to be less than 0, so the result is the wrong zero if x is the other one.
#pragma once

#include "compiler/thread/ops.h"

namespace tlc {

bool may_change_sign_of_zero(StringRef ptx);

// Keeps NVRTC from seeing that a comparison and a choice have the same operands. ptxas still does, and is
// right.
LogicalResult hide_compared_floats(thread::KernelOp kernel);

}  // namespace tlc
