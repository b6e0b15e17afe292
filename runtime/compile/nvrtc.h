// Compiles CUDA C++ with NVRTC, and reads what ptxas says about the result.
#pragma once

#include <tl/runtime.h>

#include "compiler/plan/plan.h"

namespace tlc {

struct Binary {
  std::string ptx;
  std::string cubin;
  std::vector<tl::KernelInfo> kernels;
  std::vector<tl::Diagnostic> diagnostics;
};

// `source` has the kernels of `plan`. Needs no GPU or driver.
Binary compile_cuda(const std::string& source, const plan::Plan& plan);

// The kernels and diagnostics of a Binary, from the output of `ptxas -v`.
Binary read_ptxas_log(const std::string& log, const plan::Plan& plan);

}  // namespace tlc
