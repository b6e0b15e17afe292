// The values of subscripts that follow from a parallel loop's indices and constants alone.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/layout/subscripts.h"

namespace tlc {

// The integer's value in each of the iterations. With `uniform`, that stands for all that comes from outside
// the loop, and for the indices of serial loops.
std::optional<std::vector<int64_t>> evaluate(Value value, tile::ParallelOp loop,
                                             ArrayRef<Coordinates> iterations,
                                             std::optional<int64_t> uniform = std::nullopt);

// Of a load or a store in the loop.
std::optional<Subscripts> subscripts_of(const Access& access, tile::ParallelOp loop);

// The place in a fragment that each place of a loop's layout names, if every thread names its own elements
// in the same places. To write, every holder of an element must also run its iteration.
std::optional<std::vector<int64_t>> own_places(const Layout& fragment, const Layout& loop,
                                               const Subscripts& subscripts, bool writes);

}  // namespace tlc
