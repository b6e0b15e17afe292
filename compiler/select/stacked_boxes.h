// A gather whose rows come in runs that are each a box of the tensor, as the pages of a cache are.
#pragma once

#include "compiler/select/copies.h"

namespace tlc {

struct Stack {
  int64_t rows;              // of a run
  SmallVector<int, 2> dims;  // of the tensor, along which rows and columns go
};
// Whatever the gather's condition says.
std::optional<Stack> stack_of(tile::GatherOp gather);

// For the copy of such a gather, if TMA can load each run.
std::optional<Boxes> plan_stacked_tma(tile::CopyOp load);

}  // namespace tlc
