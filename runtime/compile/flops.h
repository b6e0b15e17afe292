// Counts the arithmetic of a program's tile products, by running only its scalar control flow.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/launch/binding.h"

namespace tlc {

// Two operations for each multiply-add of a whole tile, overhang included. Nothing if a trip count or branch
// depends on memory, or if the count would take more than a second or so.
std::optional<double> count_flops(tile::ProgramOp program, const Launch& launch);

}  // namespace tlc
