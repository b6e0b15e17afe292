// What a sum may come to in any order of its terms, and so what a matrix product may.
#pragma once

#include "tools/fuzz/arithmetic.h"

namespace tlc::fuzz {

// What each addition may lose.
struct Adder {
  DType dtype;          // of the partial sums
  double relative = 0;  // to the sum of the terms' magnitudes
  double absolute = 0;
  bool regroups = false;  // whether the terms of a running sum may be added to each other first

  // Rounds to nearest, or is exact on integers.
  static Adder of(DType dtype);
};

// Finite terms, added up.
struct Totals {
  double low = 0;
  double high = 0;
  double mass = 0;    // of their magnitudes
  double weight = 0;  // what errors are relative to, which is no less
};

class Sum {
 public:
  void add(const Number& term) { add(term.addend, term.mass); }
  void add(const Enclosure& term, double weight = 0);
  void add(const Totals& terms, int64_t count);

  [[nodiscard]] Enclosure total(const Adder& adder) const;
  [[nodiscard]] double weight() const { return finite_.weight; }
  // Whether no further term can change the total.
  [[nodiscard]] bool is_nan() const { return never_positive_ && never_negative_; }

 private:
  Totals finite_;
  int64_t count_ = 0;
  Enclosure others_;             // the infinities and NaN that some term may be
  bool never_positive_ = false;  // whether some term is -inf or NaN for sure
  bool never_negative_ = false;
};

// Row-major elements of a product's factor, with a line for each row or column of the result.
struct Factor {
  std::vector<Enclosure> elements;
  int64_t depth = 0;
};

// Adds the terms of a b to `sums`, which has an entry for each element of it, and says how they are added.
Adder add_products(Factor a, Factor b, DType dtype, bool tf32, bool on_tensor_cores, std::span<Sum> sums);

}  // namespace tlc::fuzz
