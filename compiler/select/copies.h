// What TMA and cp.async need of a copy between a tensor and a shared tile.
#pragma once

#include "compiler/analysis/views.h"

namespace tlc {

// How TMA moves a view of a tile: as boxes that each land densely in one panel.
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

// Why TMA cannot address this slice of a tensor with lines along dimension `inner_dim` of the slice.
std::optional<std::string> tensor_obstacle(Operation* copy, Value slice, int inner_dim, bool is_store);
// With `parts`, the number of boxes along the split dimension is a multiple of it.
TmaPlan plan_tma(tile::CopyOp copy, int64_t parts = 1);

// The dimension of the views along which cp.async moves `elements` at a time.
struct AsyncRun {
  int dim;
  int64_t elements;
};
std::optional<AsyncRun> plan_cp_async(tile::CopyOp copy);

}  // namespace tlc
