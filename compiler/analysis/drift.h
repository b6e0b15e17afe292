// How a value changes if a running maximum m is replaced by m + d, with a d of its own after each update.
//
//   m                     gains the term    d
//   exp(s - m)            gains the factor  exp(-d)
//   exp(m_before - m)     gains the factor  exp(d_before - d)
//   sum of exp(s - m) v / sum of exp(s - m) does not change
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// A constant, or a constant times one scalar that is known at run time.
struct Rate {
  double constant = 0;
  Value scalar;

  // Within the rounding of the constants that a program spells out.
  bool operator==(const Rate& other) const;
};
std::optional<Rate> product(const Rate& a, const Rate& b);

struct Drift {
  // Zero takes any factor, and minus infinity any term.
  enum class Kind : uint8_t { None, Zero, MinusInfinity, Term, Factor, Unknown };

  Kind kind = Kind::None;
  // The term, or the logarithm of the factor, is latest * d + previous * d_before.
  Rate latest, previous;
  int axis = 0;  // of the tile or the parallel loop, along which each row has its own d

  // What is known of the value as the program wrote it. Bounds are multiples of the latest maximum.
  std::optional<Rate> at_most, at_least;
  double greatest_size = INFINITY;
  Value maximum_of;              // the tile whose maxima it holds
  std::optional<bool> exact_if;  // what a condition is only in rows where no d has been taken yet

  static Drift unknown() { return {.kind = Kind::Unknown}; }
  static Drift of_maximum();

  [[nodiscard]] bool is_none() const { return kind < Kind::Term; }
  [[nodiscard]] bool is_maximum() const { return kind == Kind::Term && at_least && *this == of_maximum(); }
  [[nodiscard]] Drift without_bounds() const { return {kind, latest, previous, axis}; }
  // After the next update of the maximum.
  [[nodiscard]] Drift aged() const;

  bool operator==(const Drift&) const = default;
};

// Of a value that is one or the other.
Drift either(const Drift& a, const Drift& b);
Drift sum(const Drift& a, const Drift& b);
// Of the result of an arithmetic operation. `rate_of` gives a value that is the same in all rows and steps.
Drift result_of(Operation* op, ArrayRef<Drift> operands,
                llvm::function_ref<std::optional<Rate>(Value)> rate_of);

}  // namespace tlc
