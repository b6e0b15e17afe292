// Puts the compiler's main choices for a kernel into words.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/inspect/explain/sources.h"

namespace tlc::explain {

// Which hardware runs each product, and each access to a tensor.
Json describe_choices(tile::KernelOp kernel, Sources& sources);
// How grid points are dealt to blocks.
std::string describe_grid(tile::KernelOp kernel);
Json describe_roles(tile::KernelOp kernel);

}  // namespace tlc::explain
