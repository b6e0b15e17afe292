// One variant of a program, compiled to the end.
#pragma once

#include <tl/runtime.h>

#include "compiler/plan/plan.h"

namespace tlc {

struct Binary {
  plan::Plan plan;
  std::string cubin;
  // A launch needs none of these, and a bundle leaves them out.
  std::string ptx;
  std::vector<tl::KernelInfo> kernels;
  std::vector<tl::Diagnostic> diagnostics;
};

using SharedBinary = std::shared_ptr<const Binary>;

}  // namespace tlc
