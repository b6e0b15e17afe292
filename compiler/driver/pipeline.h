// Runs the passes of the compiler.
#pragma once

#include "compiler/errata/errata.h"
#include "compiler/tile/ops.h"

namespace tlc {

mlir::DialectRegistry dialects();

// Makes each pass, and the whole sequence as `tl-compile`, known to tlc-opt.
void register_passes();

struct PipelineOptions {
  Workarounds workarounds;
  bool with_clocks = false;  // those of a timeline
  std::string last_pass;     // if not all are to run
  // Sees each kernel when all the passes of a phase have run. It may change locations.
  std::function<void(tile::Phase, tile::KernelOp)> at_end_of_phase;
};

// Turns each tl.kernel of a verified module into a thread.kernel, for the program's `target`. Errors,
// warnings and remarks go to the context's diagnostic handlers.
LogicalResult lower_to_threads(mlir::ModuleOp module, const PipelineOptions& options);

}  // namespace tlc
