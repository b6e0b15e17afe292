// Bounds on the integer values of tile IR and thread IR.
#pragma once

#include "compiler/analysis/linear.h"

namespace tlc {

// Inclusive, with values read as signed (an i1 as 0 or 1).
struct Range {
  int64_t low;
  int64_t high;

  [[nodiscard]] bool within(int64_t least, int64_t most) const { return low >= least && high <= most; }
  [[nodiscard]] bool fits_i32() const { return within(INT32_MIN, INT32_MAX); }
};

// Remembers its answers, so it must not outlive a change to what a value means.
class Ranges {
 public:
  Ranges() = default;
  // At the example sizes, but with these values where they are given.
  explicit Ranges(const DenseMap<Value, int64_t>& given);

  Range of(Value value);
  // What a formula of sizes comes to at their example values, if all of them have one.
  static std::optional<int64_t> typical(Value value);
  // Also uses that an index is less than its own bound, as in `count - 1 - index` or `n - 64 * index` below
  // ceildiv(n, 64).
  bool is_nonnegative(Value value);
  bool is_nonnegative(const Linear& original);

 private:
  Range of_argument(mlir::BlockArgument argument);
  Range of_result(Operation* op);

  DenseMap<Value, Range> known_;
  bool at_examples_ = false;
};

}  // namespace tlc
