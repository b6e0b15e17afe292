#pragma once

#include "compiler/target/target.h"
#include "compiler/tile/ops.h"

namespace tlc {

// Why a product of f32 cannot run on the tensor cores in parts of bf16, room aside.
std::optional<std::string> split_obstacle(tile::GemmOp gemm, const Target& target);

}  // namespace tlc
