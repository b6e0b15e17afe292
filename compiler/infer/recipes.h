#pragma once

#include "compiler/tile/ops.h"
#include "mlir/IR/Dominance.h"

namespace tlc {

// The arithmetic that gives the load's indices just before the statement `first`, in order, if it needs no
// value from there on but the `given` ones.
inline std::optional<llvm::SetVector<Operation*>> recipe_of(tile::LoadOp load, Operation* first,
                                                            ValueRange given) {
  llvm::SetVector<Operation*> recipe;
  const mlir::DominanceInfo dominance;
  const std::function<bool(Value)> add = [&](Value value) {
    Operation* op = value.getDefiningOp();
    if (dominance.properlyDominates(value, first) || recipe.contains(op) || llvm::is_contained(given, value))
      return true;
    return op != nullptr && isa<arith::ArithDialect>(op->getDialect()) &&
           llvm::all_of(op->getOperands(), add) && recipe.insert(op);
  };
  return llvm::all_of(load.getIndices(), add) ? std::optional(recipe) : std::nullopt;
}

}  // namespace tlc
