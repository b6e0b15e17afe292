// The arithmetic of the statements that work on whole tiles: conversion, products and reductions.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/cpu/common/lanes.h"

namespace tlc::ref {

// The elements of a box, in row-major order.
using Tile = std::vector<cpu::Element>;

// As tile::convert.
void convert(Tile& tile, Type from, Type to);

// `c` is ignored, and may be empty, if the product clears it.
Tile gemm(tile::GemmOp op, const Tile& a, const Tile& b, const Tile& c);

// `destination` is empty unless the reduction accumulates.
Tile reduce(tile::ReduceOp op, Tile source, Tile destination);

}  // namespace tlc::ref
