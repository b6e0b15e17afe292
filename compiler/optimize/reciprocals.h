// A GPU divides in about twenty instructions, one after another. Where a divisor is the same for a whole
// launch, the host computes its reciprocal, and the kernel multiplies by that.
#pragma once

#include "compiler/lower/code.h"

namespace tlc {

class Reciprocals {
 public:
  explicit Reciprocals(thread::KernelOp kernel);

  // a / b for two i32 that are not negative.
  Int divide(Code& code, Int a, Value b);

 private:
  // The same value on the host, or null if it varies in a launch or could fault there.
  Value on_host(Value value);
  Value on_host(Operation* op);
  // A new argument of the kernel: 2^62 over the divisor, rounded up. Like a quotient, it is 0 if that is.
  Value pass_reciprocal(Value host_divisor, bool is_positive);

  thread::KernelOp kernel_;
  Code host_;
  DenseMap<Value, Value> on_host_;
  SmallVector<Operation*> copies_;
  DenseMap<Value, Value> reciprocals_;  // by divisor on the host
};

}  // namespace tlc
