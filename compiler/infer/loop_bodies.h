// For the passes that rewrite the bodies of parallel loops.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// The operations of `scope` that give the value, each after its operands.
llvm::SetVector<Operation*> slice_of(Value value, Operation* scope);
// Whether `repeat` can compute the value again, ahead of the statement `scope` that may define it.
bool can_repeat(Value value, Operation* scope);
Value repeat(OpBuilder& builder, Value value, Operation* scope, mlir::IRMapping& mapping);

// Whether the value is one for each row of the loop, and can be computed ahead of it.
bool is_row_value(Value value, tile::ParallelOp loop);
// Erases what the loop no longer needs, and the loop itself if it only stores what it has loaded.
void tidy(tile::ParallelOp loop);

bool is_accumulator(Value fragment);

}  // namespace tlc
