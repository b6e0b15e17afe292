// The way out whenever threads need elements of a fragment that they do not hold.
#pragma once

#include "compiler/tile/ops.h"

namespace tlc {

// Makes `statement` use a shared copy of `fragment`. Loops before and after it, which have the fragment's
// layout if it has one, fill the copy and read it back.
void stage_through_shared(Operation* statement, Value fragment);

// Those of an element of the copy. It is narrower than the fragment if the statement only rounds what it
// reads.
int64_t bits_staged(Operation* statement, Value fragment);

}  // namespace tlc
