// What a parallel loop makes of a float by sums and products with coefficients, as in `(x * scale -
// peak(i))`.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

struct AffineChain {
  // The longest chain that gives `result`, with no other use of a value on the way. It may be empty.
  AffineChain(Value result, llvm::function_ref<bool(Value)> is_coefficient);

  [[nodiscard]] SmallVector<Value> coefficients() const;
  // The instructions that it takes. A negation is free.
  [[nodiscard]] int64_t cost() const;
  // The same operations on `element`, with the coefficients that `mapping` gives.
  Value apply(OpBuilder& builder, Value element, mlir::IRMapping mapping) const;

  Value input;
  SmallVector<mlir::OpOperand*> steps;  // where each operation takes the value so far, in order
};

}  // namespace tlc
