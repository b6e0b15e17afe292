// A point's loop of products that only adds to accumulators, so that several blocks can each run a part of
// it.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

struct SumLoop {
  scf::ForOp loop;  // null if there is none
  llvm::SetVector<Value> accumulators;
  std::string obstacle;

  static SumLoop of(tile::KernelOp kernel);

  // Only the first part starts from what the accumulators hold.
  void narrow(Value part, Value parts) const;
};

}  // namespace tlc
