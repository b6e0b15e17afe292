// The tiles through which the warps of a cluster combine a reduction; see `posted` of tl.alloc.
#pragma once

#include "compiler/lower/addresses.h"

namespace tlc {

// By the first thread, before the blocks first meet.
void initialize_posts(Lowering& code);
bool fills_post(Operation* statement);
// What must precede a loop that fills or reads such a tile.
void prepare_posts(Lowering& code, tile::ParallelOp loop);
// The lanes that hold the same element share out the blocks to which it goes.
Value is_poster(Lowering& code, const Layout& layout);
void post(Lowering& code, const Layout& layout, const Address& address, ValueRange words);

}  // namespace tlc
