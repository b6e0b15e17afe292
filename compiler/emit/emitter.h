// Prints thread IR as CUDA C++ that needs no includes.
#pragma once

#include "compiler/emit/source_lines.h"
#include "compiler/thread/ops.h"

namespace tlc {

// One translation unit with an `extern "C"` function for each thread.kernel, which has the kernel's name
// (a C identifier) and its block arguments as parameters.
FailureOr<Listing> emit_cuda(mlir::ModuleOp module);

}  // namespace tlc
