// What the language allows each scalar operation to give, on any device.
#pragma once

#include <span>

#include "tools/fuzz/enclosure.h"
#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// What is known of one scalar of a running program.
struct Number {
  Enclosure value;
  // What a sum may take in its place: for a product that can fuse, also the exact product.
  Enclosure addend;
  // Numbers of one identity are equal, and a sum of two such does not fuse, as the product has a second use.
  uint64_t identity = 0;
  // Of a running sum, which may be kept in parts: the sum of its terms' magnitudes. Otherwise 0.
  double mass = 0;
  // For an exponential that folds the sums and products that gave it: their number, and the magnitudes of
  // their terms.
  int affine_steps = 0;
  double affine_mass = 0;
  bool is_product = false;
  bool has_exponential = false;  // whether it is an exponential, or a sum with one
};

// A hash of both.
uint64_t mixed(uint64_t a, uint64_t b);

class Arithmetic {
 public:
  explicit Arithmetic(bool fused_math) : fused_math_(fused_math) {}

  // With a new identity.
  Number number(const Enclosure& value) { return {value, value, mixed(++count_, 0)}; }
  static Number known(double value);
  // One of the two.
  Number either(const Number& a, const Number& b);
  static Number cast(const Number& x, DType from, DType to);
  // Any operation of a term but kElement and those without operands.
  Number apply(const Term& term, std::span<const Number> x);
  // Of operands of the given type.
  Number apply(Op op, DType dtype, std::span<const Number> x);

  // Whether a loop is running, across whose iterations a sum may be kept in parts.
  bool in_loop = false;

 private:
  Number on_integers(Op op, DType dtype, std::span<const Number> x);
  Number on_floats(Op op, DType dtype, std::span<const Number> x);
  Number extremum(Op op, const Number& a, const Number& b);
  Number sum(const Number& a, const Number& b, DType dtype);
  Number product(const Number& a, const Number& b, DType dtype);
  Number quotient(const Number& a, const Number& b, DType dtype);
  Number call(Function function, const Number& x, DType dtype);
  // The rounded result of an operation that distributes over the parts of a running sum.
  Number linear(Enclosure exact, DType dtype, std::span<const Number> operands, double mass);

  bool fused_math_;
  uint64_t count_ = 0;
};

}  // namespace tlc::fuzz
