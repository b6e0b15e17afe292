#pragma once

#include "compiler/thread/ops.h"

namespace tlc {

// Rewrites offsets into tensors as sums whose second term is a constant once loops are unrolled, and gives
// those sums. While they stay 64-bit, the accesses of a loop share one address, and the constants go into the
// instructions.
DenseSet<Operation*> separate_displacements(thread::KernelOp kernel);

}  // namespace tlc
