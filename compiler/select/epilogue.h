// The statements that follow a point's loop of products, when the blocks of a cluster have shared that loop.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// Whether the rest of the loop's block treats each element of the accumulators by itself, so that each block
// of the cluster can take some of their rows.
bool has_elementwise_epilogue(scf::ForOp loop, ArrayRef<Value> accumulators);

// The layout of one block's rows. Lanes take neighbouring vectors of sums, as other blocks' memory serves
// whole lines best, and the rows are rounded up to as many as it has.
Layout layout_of_share(Value accumulator, int parts);
// Narrows those statements, from `first` on, to the rows of block `rank`.
void share_epilogue(Operation* first, Value rank, int parts, const Layout& layout);

}  // namespace tlc
