// The `ref` device: runs tile IR on the CPU, one statement after another. It defines what a program means.
#pragma once

#include <tl/types.h>

#include "compiler/tile/ops.h"
#include "runtime/cpu/common/console.h"
#include "runtime/launcher/binding/arguments.h"

namespace tlc::ref {

// The fault of an index or a slice that leaves its tile, or its slice.
class OutOfRange : public tl::Error {
 public:
  using tl::Error::Error;
};

// Runs the kernels of a verified program that no pass has touched.
// Throws tl::Error, with the user's line, for a fault of the program.
void run(tile::ProgramOp program, const Bindings& bindings, cpu::Console& console);

}  // namespace tlc::ref
