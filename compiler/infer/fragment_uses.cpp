#include "compiler/infer/fragment_uses.h"

namespace tlc {

Layout FragmentUse::loop_layout(size_t loop_rank) const {
  DimMap inverse(loop_rank, kNoDim);
  for (auto [dim, loop_dim] : llvm::enumerate(map))
    if (loop_dim != kNoDim) inverse[loop_dim] = static_cast<int>(dim);
  return layout_of(fragment).project(inverse);
}

SmallVector<FragmentUse> fragment_uses(tile::ParallelOp loop) {
  SmallVector<FragmentUse> uses;
  for (const Access& access : accesses(loop)) {
    if (!is_fragment(access.root)) continue;
    const bool spans =
        tile::buffer_type(access.root).elements() == mlir::ShapedType::getNumElements(loop.getExtents());
    uses.push_back({access.root, regular_map(access, loop).value_or(DimMap()), access.writes, spans});
  }
  return uses;
}

}  // namespace tlc
