// The tiles through which the warps of a cluster combine a reduction; see `posted` of tl.alloc.
#pragma once

#include "compiler/lower/addresses.h"

namespace tlc {

// By the first thread, before the blocks first meet.
void initialize_posts(Lowering& code);
// What must precede a loop that fills or reads such a tile.
void prepare_posts(Lowering& code, tile::ParallelOp loop);
void post(Lowering& code, const Address& address, ValueRange words);

}  // namespace tlc
