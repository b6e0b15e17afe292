// What TMA, cp.async and a splice need of a copy between a tensor and a shared tile.
#pragma once

#include "compiler/analysis/views.h"
#include "compiler/target/target.h"

namespace tlc {

inline constexpr int kLeastCpAsyncBytes = 4;

// What one instruction moves of a view of a tile: for TMA a box that lands densely in one panel, and for
// cp.async or a splice a run along one dimension.
struct Boxes {
  SmallVector<int64_t> extents;  // of one box, along the dimensions of the view
  int inner_dim;                 // of the view
  int split_dim;                 // the slowest of the others, or kNoDim
};

// `obstacle` says why there are none.
struct TmaPlan {
  std::optional<Boxes> boxes;
  std::string obstacle;
};

// Why TMA cannot address this slice of a tensor with lines along dimension `inner_dim` of the slice. With
// fewer `row_bytes`, rows that are multiples of those pass too.
std::optional<std::string> tensor_obstacle(Operation* copy, Value slice, int inner_dim, bool is_store,
                                           int row_bytes = kVectorBytes);
// With `parts`, the number of boxes along the split dimension is a multiple of it.
TmaPlan plan_tma(tile::CopyOp copy, int64_t parts = 1);

std::optional<Boxes> plan_cp_async(tile::CopyOp copy);
// For 16-bit rows that may start in the middle of a word: threads join runs of 16 bytes from aligned loads.
std::optional<Boxes> plan_splice(tile::CopyOp copy);

// The plan stays on the copy, since what proved it legal may not survive pipelining.
void assign_unit(tile::CopyOp copy, tile::CopyUnit unit, const Boxes& boxes);
Boxes boxes_of(tile::CopyOp copy);
// Which thread copies each run of a cp.async or a splice, by the coordinates of its first element.
Layout layout_of_runs(tile::CopyOp copy);

}  // namespace tlc
