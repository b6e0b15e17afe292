// The `ref` device: runs tile IR on the CPU, one statement after another. It defines what a program means.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/launch/arguments.h"

namespace tlc::ref {

// Runs the kernels of a verified program that no pass has touched. Prints are appended to `printed`.
// Throws tl::Error, with the user's line, for a fault of the program.
void run(tile::ProgramOp program, const Bindings& bindings, std::string& printed);

}  // namespace tlc::ref
