// What a kernel asks of the GPU, from a sample of its grid points.
#pragma once

#include "compiler/cost/work.h"

namespace tlc {

struct KernelWorkload : Workload {
  bool is_guess = false;  // whether data, or a size without a value, decide how much there is to do
  bool is_empty = false;  // whether it has no points, and is not launched
};

// Of a kernel whose products have their units, before it has roles. Sizes and scalars that are not `given`
// have their examples.
KernelWorkload workload_of(tile::KernelOp kernel,
                           DenseMap<Value, int64_t> given = DenseMap<Value, int64_t>());

}  // namespace tlc
