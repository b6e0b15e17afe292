// Compiles CUDA C++ with NVRTC, and reads what ptxas says about the result.
#pragma once

#include "runtime/launch/binary.h"

namespace tlc {

// What decides NVRTC's output besides the source and the target: its version and its build.
std::string nvrtc_identity();

// `source` has the kernels of `plan`. Needs no GPU or driver.
Binary compile_cuda(const std::string& source, const plan::Plan& plan);

// The kernels and diagnostics of a Binary, from the output of `ptxas -v`.
Binary read_ptxas_log(const std::string& log, const plan::Plan& plan);

}  // namespace tlc
