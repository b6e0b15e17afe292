// What a user can do about a kernel that does not fit. Each piece of advice has been tried on a copy.
#pragma once

#include "compiler/budget/budget.h"

namespace tlc {

// `written` is the kernel before the compiler made any choice, and `passes` start there. The result is empty,
// or as in "lower num_stages to 3, or ".
std::string advise(tile::KernelOp written, const Budget::Passes& passes);

}  // namespace tlc
