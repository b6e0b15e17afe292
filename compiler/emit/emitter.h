// Prints thread IR as CUDA C++ that needs no includes.
#pragma once

#include "compiler/emit/source_lines.h"
#include "compiler/thread/ops.h"

namespace tlc {

// `kApart` hides from NVRTC that an integer is a minimum or a maximum, for the fault in extrema.h.
enum class Extrema { kPlain, kApart };

// One translation unit with an `extern "C"` function for each thread.kernel, which has the kernel's name
// (a C identifier) and its block arguments as parameters.
FailureOr<Listing> emit_cuda(mlir::ModuleOp module, Extrema extrema = Extrema::kPlain);

}  // namespace tlc
