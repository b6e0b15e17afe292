// Prints thread IR as CUDA C++ that needs no includes.
#pragma once

#include "compiler/emit/source_lines.h"
#include "compiler/thread/ops.h"

namespace tlc {

// For faults of ptxas that only the PTX shows. They cost time, so the first compilation does without.
struct Workarounds {
  bool extrema_apart = false;    // hides that an integer is a minimum or a maximum; see extrema.h
  bool whole_addresses = false;  // hides how a shared address was made; see stale_addresses.h
};

// One translation unit with an `extern "C"` function for each thread.kernel, which has the kernel's name
// (a C identifier) and its block arguments as parameters.
FailureOr<Listing> emit_cuda(mlir::ModuleOp module, Workarounds workarounds = {});

}  // namespace tlc
