#include "compiler/infer/fragment_uses.h"

#include "compiler/analysis/linear.h"
#include "compiler/analysis/vectors.h"

namespace tlc {

bool FragmentUse::is_whole() const {
  return subscripts.as_projection() ||
         (spans_loop &&
          mlir::ShapedType::getNumElements({subscripts.extents().data(), subscripts.extents().size()}) >=
              tile::buffer_type(fragment).elements());
}

std::optional<Layout> FragmentUse::fragment_layout(const Layout& loop) const {
  if (const std::optional<DimMap> map = subscripts.as_projection()) return loop.project(*map);
  const std::optional<Moves> moves = subscripts.as_moves();
  const std::optional<Layout> part = moves ? compose(loop, *moves) : std::nullopt;
  std::optional<Layout> whole = part ? completed(*part, subscripts.shape()) : std::nullopt;
  if (!part || !whole) return std::nullopt;
  const bool is_padded = !llvm::all_of(llvm::enumerate(subscripts.extents()), [&](const auto& extent) {
    return loop.extent(static_cast<int>(extent.index())) == extent.value();
  });
  const bool wastes =
      whole->size(Axis::Register) > part->size(Axis::Register) && (part->replicas() > 1 || is_padded);
  return wastes ? std::nullopt : whole;
}

std::optional<Layout> FragmentUse::loop_layout() const {
  const std::optional<Moves> moves = subscripts.as_moves();
  const std::optional<Moves> back = moves ? inverse(*moves, subscripts.shape()) : std::nullopt;
  const std::optional<Layout> layout = back ? compose(layout_of(fragment), *back) : std::nullopt;
  return layout && !layout->fault(subscripts.extents()) ? layout : std::nullopt;
}

std::optional<FragmentUse> fragment_use(const Access& access, tile::ParallelOp loop) {
  std::optional<Subscripts> subscripts = subscripts_of(access, loop);
  if (!subscripts) return std::nullopt;
  const bool spans_loop = subscripts->are_distinct();
  return FragmentUse{access.op, access.root, std::move(*subscripts), access.writes, spans_loop};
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
    if (const std::optional<FragmentUse> use = fragment_use(access, loop)) uses.push_back(*use);
  }
  return uses;
}

}  // namespace tlc
