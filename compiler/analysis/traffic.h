// What the accesses of a parallel loop ask of shared memory's banks and of the cache's lines.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// One instruction, as the first warp runs it.
struct WarpAccess {
  Value root;
  int64_t elements;                // that each lane moves
  std::vector<Coordinates> lanes;  // where each starts
  int64_t count;                   // how often the warp runs it, or one like it
};

// The first chunk's, but for those whose addresses depend on data.
SmallVector<WarpAccess> warp_accesses(tile::ParallelOp loop, const Layout& layout);

// The passes through the banks that it takes in a shared tile of this layout, and the fewest that it could.
int64_t wavefronts(const WarpAccess& access, const Layout& tile);
int64_t least_wavefronts(const WarpAccess& access);

// Whether only threads touch a shared tile that the compiler has laid out, so that any layout will do.
bool has_free_layout(Value tile);

// About the cycles for which a warp occupies shared memory and the cache.
int64_t traffic(tile::ParallelOp loop, const Layout& layout);

}  // namespace tlc
