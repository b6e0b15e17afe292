// Compiles CUDA C++ with NVRTC, and reads what ptxas says about the result.
#pragma once

#include "compiler/errata/errata.h"
#include "runtime/launcher/binding/binary.h"

namespace tlc {

// Those that NVRTC's version needs, as TLC_ERRATA switches them.
Workarounds nvrtc_workarounds();

// What decides NVRTC's output besides the program and the target: its version, its build and the workarounds.
std::string nvrtc_identity();

// `source` has the kernels of `plan`. Needs no GPU or driver.
Binary compile_cuda(const std::string& source, const plan::Plan& plan);

// The kernels and diagnostics of a Binary, from the output of `ptxas -v`.
Binary read_ptxas_log(const std::string& log, const plan::Plan& plan);

}  // namespace tlc
