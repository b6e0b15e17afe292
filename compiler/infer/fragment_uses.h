// The one constraint that a parallel loop puts on layouts: it needs, of each fragment that it indexes, a
// projection of its own layout.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

struct FragmentUse {
  Value fragment;
  DimMap map;  // the loop's dimension for each of the fragment's
  bool writes;
  bool spans_loop;  // no two iterations use the same element

  [[nodiscard]] Layout wanted_by(const Layout& loop) const { return loop.project(map); }
  // The loop layout that runs each iteration where its element is. Only if `spans_loop`.
  [[nodiscard]] Layout loop_layout(size_t loop_rank) const;
};

SmallVector<FragmentUse> fragment_uses(tile::ParallelOp loop);

// Whether, in this layout, every lane would touch another memory sector, so that a conversion pays.
bool scatters(tile::ParallelOp loop, const Layout& layout);

// Makes every statement's operands meet its layout, by conversions where they do not.
void resolve_conflicts(tile::KernelOp kernel);

}  // namespace tlc
