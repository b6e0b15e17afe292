// Rearranges each shared tile that only threads touch, until no other order of its digits and no other
// swizzle would take its accesses through the banks in fewer passes. A swizzle XORs bits 7 and up into bits 4
// and up, so the order of the digits decides which coordinates it spreads.
//
//   offset = [64:d1*1, 64:d0*1], swizzle = 128   ->   offset = [64:d1*1, 8:d0*8, 8:d0*1], swizzle = 128
#include "compiler/analysis/resources.h"
#include "compiler/analysis/traffic.h"
#include "compiler/analysis/views.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/select/copies.h"

namespace tlc {
namespace {

using Accesses = SmallVector<WarpAccess>;

WarpAccess access_of(tile::CopyOp load) {
  const View tile(load.getDestination());
  const Boxes boxes = boxes_of(load);
  const Layout layout = layout_of_runs(load);
  WarpAccess access{tile.root, boxes.extents[boxes.inner_dim], {}, layout.size(Axis::Register)};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    Coordinates& start = access.lanes.emplace_back(shape_of(tile.root).size());
    for (auto [dim, at] :
         llvm::zip_equal(tile.dims, layout.coordinates(Axis::Lane, lane, static_cast<int>(tile.dims.size()))))
      start[dim] = at;
  }
  return access;
}

// The digits of an offset: the run that must stay first, and then as many others as there can be.
Digits finest_digits(const Layout& layout, int64_t run) {
  Digits digits;
  for (Digit rest : layout.digits(Axis::Offset)) {
    while (rest.extent > 1) {
      const int64_t factor = digits.empty() && rest.extent % run == 0 ? run
                             : rest.extent % 2 == 0                   ? 2
                                                                      : rest.extent;
      digits.push_back({factor, rest.dim, rest.stride});
      rest = {rest.extent / factor, rest.dim, rest.stride * factor};
    }
  }
  return digits;
}

void rearrange(Value tile, const Accesses& all) {
  const Layout original = layout_of(tile);
  const auto excess = [&](const Layout& layout) {
    int64_t total = 0;
    for (const WarpAccess& access : all)
      total += access.count * (wavefronts(access, layout) - least_wavefronts(access));
    return total;
  };
  int64_t least = excess(original);
  if (least == 0) return;
  const int64_t bytes = original.size(Axis::Offset) * element_bytes(tile);
  int64_t run = 2;
  for (const WarpAccess& access : all) run = std::max(run, access.elements);

  Layout best = original;
  Digits digits = finest_digits(original, run);
  for (bool has_improved = true; least > 0 && std::exchange(has_improved, false);) {
    const Digits start = digits;
    for (size_t first = 1; first < start.size(); ++first) {
      for (size_t second = first; second < start.size(); ++second) {
        Digits swapped = start;
        std::swap(swapped[first], swapped[second]);
        for (const int swizzle : {0, 32, 64, 128}) {
          const Layout layout = Layout::shared(swapped, swizzle);
          // The tile must not grow.
          if (swizzle > original.swizzle() && bytes % shared_alignment(layout) != 0) continue;
          if (const int64_t own = excess(layout); own < least)
            std::tie(least, best, digits, has_improved) = std::tuple(own, layout, swapped, true);
        }
      }
    }
  }
  if (best != original) set_layout(tile, best, "against bank conflicts");
}

}  // namespace

LogicalResult avoid_bank_conflicts(tile::KernelOp kernel) {
  llvm::MapVector<Value, Accesses> by_tile;
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (is_shared(alloc) && !alloc->use_empty() && has_free_layout(alloc)) by_tile.try_emplace(alloc);
  const auto is_wanted = [&](const Access& access) { return by_tile.contains(access.root); };
  for (tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel)) {
    if (llvm::none_of(accesses(loop), is_wanted)) continue;
    for (const WarpAccess& access : warp_accesses(loop, loop.getLayoutAttr().getValue()))
      if (by_tile.contains(access.root)) by_tile[access.root].push_back(access);
  }
  for (tile::CopyOp load : all_in<tile::CopyOp>(kernel))
    if (const Value tile = tile::root_of(load.getDestination()); by_tile.contains(tile))
      by_tile[tile].push_back(access_of(load));
  for (const auto& [tile, all] : by_tile) rearrange(tile, all);
  return success();
}

}  // namespace tlc
