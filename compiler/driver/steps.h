// The passes of the compiler in order, each with the phase that it needs and the one that it leaves.
#pragma once

#include <variant>

#include "compiler/passes.h"

namespace tlc {

struct Step {
  using OnProgram = LogicalResult (*)(tile::ProgramOp);
  using OnKernel = LogicalResult (*)(tile::KernelOp);
  using WithBudget = LogicalResult (*)(tile::KernelOp, const Budget&);
  using OnThreads = LogicalResult (*)(thread::KernelOp);
  using Upstream = std::unique_ptr<mlir::Pass> (*)();

  StringRef name;
  StringRef description;
  tile::Phase needs;
  tile::Phase gives;
  std::variant<OnProgram, OnKernel, WithBudget, OnThreads, Upstream> run;
};

ArrayRef<Step> steps();

}  // namespace tlc
