// Finds out whether anything that leaves a kernel depends on the value of a running maximum. In an online
// softmax nothing does: the maximum only keeps the exponentials in range.
#pragma once

#include "compiler/analysis/drift.h"

namespace tlc {

struct FreeMaximum {
  // A reduction into the vector, or an arith.maximumf with the number of the operand that it has grown from.
  llvm::MapVector<Operation*, unsigned> updates;
  bool scales_accumulator = false;
  Rate rate;                      // the steepest with which a factor falls as the maximum rises
  bool is_bounded = true;         // whether no factor is made of values that may be large
  double greatest_narrow = 0;     // of the values with a factor that become f16; infinite for 8 bits
  Operation* obstacle = nullptr;  // what depends on it, if anything does
};

// For a vector of f32 that `loop` carries, through the loop and the rest of its block.
FreeMaximum follow_maximum(Value vector, scf::ForOp loop);

}  // namespace tlc
