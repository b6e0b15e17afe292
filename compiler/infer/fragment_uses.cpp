#include "compiler/infer/fragment_uses.h"

#include "compiler/analysis/vectors.h"

namespace tlc {

Layout FragmentUse::loop_layout(size_t loop_rank) const {
  DimMap inverse(loop_rank, kNoDim);
  for (auto [dim, loop_dim] : llvm::enumerate(map))
    if (loop_dim != kNoDim) inverse[loop_dim] = static_cast<int>(dim);
  return layout_of(fragment).project(inverse);
}

bool scatters(tile::ParallelOp loop, const Layout& layout) {
  constexpr int64_t kLeastRun = 16;
  constexpr int64_t kMostConverted = 8192;  // elements, which take shared memory
  if (mlir::ShapedType::getNumElements(loop.getExtents()) > kMostConverted) return false;
  bool scattered = false;
  for (const Access& access : accesses(loop)) {
    for (auto [dim, index] : llvm::enumerate(loop.getBody()->getArguments())) {
      if (!is_global(access.root) || loop.getExtents()[dim] < kLeastRun ||
          !is_contiguous_along(access, index))
        continue;
      // How far one vector and the lanes reach along the tensor's rows, without gaps.
      Digits digits = layout.digits(Axis::Lane);
      if (layout.size(Axis::Register) > 1)
        digits.insert(digits.begin(), layout.digits(Axis::Register).front());
      int64_t run = 1;
      for (const Digit& digit : digits)
        if (std::cmp_equal(digit.dim, dim) && digit.stride == run) run *= digit.extent;
      if (run >= kLeastRun / 2) return false;
      scattered = true;
    }
  }
  return scattered;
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
