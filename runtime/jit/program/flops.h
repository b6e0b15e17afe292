// Counts a program's products and its accesses to tensors, by running only its scalar control flow.
#pragma once

#include "compiler/target/target.h"
#include "compiler/tile/ops.h"
#include "runtime/launcher/binding/binding.h"

namespace tlc {

// Two operations for each multiply-add of a whole tile, overhang included. Nothing if a trip count or branch
// depends on memory, as a while loop's may, or if the count would take more than a second or so.
std::optional<double> count_flops(tile::ProgramOp program, const Launch& launch);
// As many operations on 16-bit floats as take the same time at the peak rates.
std::optional<double> count_half_precision_flops(tile::ProgramOp program, const Launch& launch,
                                                 const Target& target);
// Those of each box that is copied from or to a tensor, and of each element that a parallel loop names.
// Branches inside a parallel loop count as taken.
std::optional<double> count_bytes(tile::ProgramOp program, const Launch& launch, Value tensor, bool writes);

}  // namespace tlc
