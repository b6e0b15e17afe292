// Loops that skip some of their iterations as a whole.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/resources.h"

namespace tlc {

// The branch that is all of the loop's body, if its condition is the same whenever it is asked.
inline scf::IfOp skipping_branch(scf::ForOp loop) {
  auto branch = llvm::dyn_cast_if_present<scf::IfOp>(loop.getBody()->getTerminator()->getPrevNode());
  if (!branch || branch.elseBlock() != nullptr || branch->hasAttr(tile::kRare)) return nullptr;
  const bool is_steady = llvm::all_of(llvm::drop_end(*loop.getBody(), 2), [&](Operation& op) {
    if (auto load = dyn_cast<tile::LoadOp>(op))
      return !writes(is_global(load.getBuffer()) ? kernel_of(loop).getOperation() : loop.getOperation(),
                     load.getBuffer());
    return op.getNumRegions() == 0 && mlir::isMemoryEffectFree(&op);
  });
  return is_steady ? branch : nullptr;
}

}  // namespace tlc
