// Which element accesses of a parallel loop can be done several at a time.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// Whether consecutive values of `index` make a load or store visit consecutive addresses.
bool is_contiguous_along(const Access& access, Value index);

// How many of those, a power of two up to `wanted`, make one aligned access if the first value of `index`
// is a multiple of as many.
int64_t vector_width(const Access& access, Value index, int64_t wanted);

}  // namespace tlc
