// What a parallel loop asks of the layouts of the fragments that it indexes, and they of its own.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/subscripts.h"
#include "compiler/analysis/views.h"

namespace tlc {

struct FragmentUse {
  Operation* op;
  Value fragment;
  Subscripts subscripts;
  bool writes;
  bool spans_loop;  // no two iterations use the same element

  [[nodiscard]] bool is_whole() const;
  // A layout of the fragment that suits the loop, unless it would waste registers on elements that the loop
  // does not use.
  [[nodiscard]] std::optional<Layout> fragment_layout(const Layout& loop) const;
  // The loop layout that runs each iteration where its element is, or among the threads that tell it from
  // elements which the loop does not use. Only if `spans_loop`.
  [[nodiscard]] std::optional<Layout> loop_layout() const;
  [[nodiscard]] bool is_in_registers(const Layout& loop) const {
    return own_places(layout_of(fragment), loop, subscripts, writes).has_value();
  }
};

// Nothing unless the subscripts follow from the loop's indices and constants.
std::optional<FragmentUse> fragment_use(const Access& access, tile::ParallelOp loop);
SmallVector<FragmentUse> fragment_uses(tile::ParallelOp loop);

// Whether, in this layout, every lane would touch another memory sector, so that a conversion pays.
bool scatters(tile::ParallelOp loop, const Layout& layout);

}  // namespace tlc
