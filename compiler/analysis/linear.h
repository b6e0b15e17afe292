// Index expressions as linear forms, and what divides them.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// constant + sum of coefficient * term. A term is any i64 value that is not itself a sum or a multiple.
struct Linear {
  int64_t constant = 0;
  llvm::SmallMapVector<Value, int64_t, 4> terms;

  static Linear of(Value value);

  void add(const Linear& other, int64_t factor = 1);
  // Removes a term and gives its coefficient.
  int64_t take(Value term);
  // A number that divides every value of the form; 0 if the form is zero.
  [[nodiscard]] int64_t divisor() const;
  Value build(OpBuilder& builder, Location location) const;
};

inline bool is_multiple(Value value, int64_t factor) { return Linear::of(value).divisor() % factor == 0; }

// Whether `value` may change when `index`, a loop's index, does. A variable inside that loop may.
bool depends_on(Value value, Value index);

}  // namespace tlc
