#include "compiler/select/copies.h"

#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/select/merged_boxes.h"

namespace tlc {
namespace {

constexpr int64_t kBoxAlignment = 128;  // bytes, in shared memory

int view_dim(const View& view, int root_dim) {
  const auto* found = llvm::find(view.dims, root_dim);
  return root_dim == kNoDim || found == view.dims.end() ? kNoDim
                                                        : static_cast<int>(found - view.dims.begin());
}

// The largest box side that divides `extent` into a multiple of `parts` and is a multiple of `step`, or 0.
int64_t box_side(int64_t extent, int64_t step, int64_t parts) {
  for (int64_t side = kTmaMaxBox / step * step; side > 0; side -= step)
    if (extent % (side * parts) == 0) return side;
  return 0;
}

// Boxes start on whole repeats of the swizzle, and on 128 bytes.
bool starts_aligned(const View& tile, const Panels& panels) {
  if (tile.is_whole()) return true;
  const Layout layout = layout_of(tile.root);
  const int64_t alignment = shared_alignment(layout) / element_bytes(tile.root);
  for (auto [dim, extent] : llvm::enumerate(shape_of(tile.root))) {
    if (extent == 1) continue;
    Coordinates unit(tile.offsets.size());
    unit[dim] = 1;
    const int64_t stride = layout.index(Axis::Offset, unit);
    const bool panel_step = std::cmp_equal(dim, panels.inner_dim) && layout.swizzle() != 0;
    if (!tile.offset_is_multiple(static_cast<int>(dim),
                                 panel_step ? panels.width : alignment / std::gcd(alignment, stride)))
      return false;
  }
  return true;
}

std::optional<Boxes> cut_into_boxes(const View& tile, const Panels& panels, int64_t parts) {
  const Layout layout = layout_of(tile.root);
  const int64_t bytes = element_bytes(tile.root);
  Boxes boxes{SmallVector<int64_t>(tile.shape), view_dim(tile, panels.inner_dim), kNoDim};
  int64_t& width = boxes.extents[boxes.inner_dim];
  // The lines of a box are dense, so every faster dimension must be whole.
  int64_t inner_elements = panels.width;
  for (int dim = static_cast<int>(tile.shape.size()) - 1; dim >= 0; --dim) {
    if (dim == boxes.inner_dim || tile.shape[dim] == 1) continue;
    if (boxes.split_dim != kNoDim) inner_elements *= tile.shape[boxes.split_dim];
    Coordinates unit(shape_of(tile.root).size());
    unit[tile.dims[dim]] = 1;
    if (layout.index(Axis::Offset, unit) != inner_elements) return std::nullopt;
    boxes.split_dim = dim;
  }
  if (layout.swizzle() != 0 || boxes.split_dim != kNoDim) {
    if (width % panels.width != 0) return std::nullopt;
    width = panels.width;
  } else if (width > kTmaMaxBox) {
    width = box_side(width, kBoxAlignment / bytes, 1);
  }
  if (boxes.split_dim == kNoDim) {
    if (parts > 1) return std::nullopt;
  } else if (int64_t& side = boxes.extents[boxes.split_dim]; side > kTmaMaxBox || parts > 1) {
    const int64_t alignment = shared_alignment(layout);
    side = box_side(side, alignment / std::gcd(alignment, inner_elements * bytes), parts);
  }
  const bool legal = width * bytes % kVectorBytes == 0 &&
                     llvm::all_of(boxes.extents, [](int64_t side) { return side > 0 && side <= kTmaMaxBox; });
  return legal && starts_aligned(tile, panels) ? std::optional(boxes) : std::nullopt;
}

}  // namespace

std::optional<std::string> tensor_obstacle(Operation* copy, Value slice, int inner_dim, bool is_store,
                                           int row_bytes) {
  const View tensor(slice);
  const std::string name = tile::name_of(slice);
  const int64_t run = kVectorBytes / element_bytes(slice);
  if (!target_of(copy).has(kTma) || !kernel_of(copy).getTma().value_or(true)) return "it is turned off";
  if (tensor.gather)
    return "it is a gather, where TMA can load only whole boxes, or takes its lines in another order";
  if (copy->getParentOfType<tile::ProgramOp>().getWide()) return "a size needs more than 28 bits";
  if (tile::buffer_type(tensor.root).rank() > kTmaMaxRank)
    return fmt::format("'{}' has over {} dimensions", name, kTmaMaxRank);
  if (inner_dim == kNoDim || tensor.dims[inner_dim] != contiguous_dim(tensor.root))
    return fmt::format("the tile's lines are not contiguous in '{}'", name);
  if (vector_limit(tensor.root, run) * element_bytes(slice) < row_bytes)
    return fmt::format("the rows of '{}' are not multiples of {} bytes", name, row_bytes);
  if (!tensor.offset_is_multiple(tensor.dims[inner_dim], run))
    return fmt::format("the slice of '{}' may not start on a multiple of 16 bytes", name);
  Ranges ranges;
  if (is_store && !llvm::all_of(tensor.offsets, [&](Value offset) { return ranges.is_nonnegative(offset); }))
    return fmt::format("the slice of '{}' may start at a negative index", name);
  return std::nullopt;
}

TmaPlan plan_tma(tile::CopyOp copy, int64_t parts) {
  const bool is_store = is_global(copy.getDestination());
  const View tile(is_store ? copy.getSource() : copy.getDestination());
  if (element_of(copy.getSource()) != element_of(copy.getDestination()))
    return {.obstacle = "the copy converts its elements"};
  const std::optional<Panels> panels =
      as_panels(layout_of(tile.root), shape_of(tile.root), element_bytes(tile.root));
  const std::string name = tile::name_of(tile.root);
  if (!panels) return {.obstacle = fmt::format("'{}' is not laid out in panels", name)};
  const Value slice = is_store ? copy.getDestination() : copy.getSource();
  const int merged = static_cast<int>(shape_of(slice).size() - tile.shape.size());
  int inner_dim = view_dim(tile, panels->inner_dim);
  if (merged > 0) inner_dim = inner_dim == 1 ? 1 + merged : kNoDim;
  if (std::optional<std::string> obstacle = tensor_obstacle(copy, slice, inner_dim, is_store))
    return {.obstacle = std::move(*obstacle)};
  std::optional<Boxes> boxes = cut_into_boxes(tile, *panels, parts);
  if (boxes && merged > 0 && !sides_of_rows(slice, boxes->extents[0])) boxes.reset();
  return {boxes, fmt::format("this part of '{}' cannot be cut into aligned boxes", name)};
}

std::optional<Boxes> plan_cp_async(tile::CopyOp copy) {
  View tensor(copy.getSource());
  const View tile(copy.getDestination());
  if (element_of(tensor.root) != element_of(tile.root)) return std::nullopt;
  const int bytes = element_bytes(tile.root);
  const int dim = view_dim(tensor, contiguous_dim(tensor.root));
  Boxes run{SmallVector<int64_t>(tile.shape.size(), 1),
            dim == kNoDim ? static_cast<int>(tile.shape.size()) - 1 : dim, kNoDim};
  int64_t& elements = run.extents[run.inner_dim];
  if (dim != kNoDim && tile.dims[dim] == contiguous_dim(tile.root)) {
    elements = vector_limit(tensor.root, vector_limit(tile.root, std::gcd(kVectorBytes, tile.shape[dim])));
    if (tensor.gather) elements = std::min(elements, static_cast<int64_t>(tensor.gather.getRun()));
    while (!tensor.offset_is_multiple(tensor.dims[dim], elements) ||
           !tile.offset_is_multiple(tile.dims[dim], elements))
      elements /= 2;
  }
  return elements * bytes >= kLeastCpAsyncBytes ? std::optional(run) : std::nullopt;
}

std::optional<Boxes> plan_splice(tile::CopyOp copy) {
  constexpr int64_t kRun = kVectorBytes / 2;
  const View tensor(copy.getSource());
  const View tile(copy.getDestination());
  const int dim = view_dim(tensor, contiguous_dim(tensor.root));
  if (element_of(tensor.root) != element_of(tile.root) || element_bytes(tile.root) != 2 || tensor.gather ||
      dim == kNoDim || tile.dims[dim] != contiguous_dim(tile.root) || !tile.is_whole() ||
      tile.shape.size() != 2 || vector_limit(tile.root, std::gcd(kRun, tile.shape[dim])) != kRun)
    return std::nullopt;
  // A run may end outside the tensor, but must not come into it from before.
  if (!tensor.offset_is_multiple(tensor.dims[dim], kRun) &&
      !Ranges().is_nonnegative(tensor.offsets[tensor.dims[dim]]))
    return std::nullopt;
  Boxes run{SmallVector<int64_t>(tile.shape.size(), 1), dim, kNoDim};
  run.extents[dim] = kRun;
  return run;
}

void assign_unit(tile::CopyOp copy, tile::CopyUnit unit, const Boxes& boxes) {
  copy.setUnit(unit);
  copy.setBoxesAttr(tile::BoxesAttr::get(copy.getContext(), boxes.extents, boxes.inner_dim, boxes.split_dim));
}

Boxes boxes_of(tile::CopyOp copy) {
  const tile::BoxesAttr boxes = copy.getBoxesAttr();
  return {SmallVector<int64_t>(boxes.getExtents()), boxes.getInner(), boxes.getSplit()};
}

Layout layout_of_runs(tile::CopyOp copy) {
  const Boxes boxes = boxes_of(copy);
  const int64_t run = boxes.extents[boxes.inner_dim];
  SmallVector<int64_t> runs(shape_of(copy.getDestination()));
  runs[boxes.inner_dim] /= run;
  const Layout of_runs = blocked_layout(runs, threads_at(copy), boxes.inner_dim, 1);
  auto stretched = [&](Axis axis) {
    Digits digits = of_runs.digits(axis);
    for (Digit& digit : digits)
      if (digit.dim == boxes.inner_dim) digit.stride *= run;
    return digits;
  };
  // A loop over the runs then divides its index only by powers of two. A gather keeps each row's runs
  // together, since they share its lookups.
  Digits steps = stretched(Axis::Register);
  if (!View(copy.getSource()).gather)
    std::ranges::stable_partition(steps,
                                  [](const Digit& digit) { return llvm::isPowerOf2_64(digit.extent); });
  return Layout::fragment(steps, stretched(Axis::Lane), stretched(Axis::Warp));
}

}  // namespace tlc
