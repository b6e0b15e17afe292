// The set of values that a scalar may have: an interval, and perhaps NaN. The interval may end in an
// infinity, and -0 lies below +0, so {-0, -0} is one value, {3, inf} may have overflowed, and NaN alone is an
// empty interval. Doubles hold every float; of the integers they hold those under 2^53, and stand for the
// nearest.
#pragma once

#include <array>
#include <cfloat>
#include <string>

#include "tools/fuzz/formats.h"

namespace tlc::fuzz {

inline bool precedes(double a, double b) { return a < b || (a == b && std::signbit(a) && !std::signbit(b)); }

struct Enclosure {
  double low = INFINITY;
  double high = -INFINITY;
  bool nan = false;

  static Enclosure of(double value) {
    return std::isnan(value) ? Enclosure{.nan = true} : Enclosure{value, value};
  }
  // Every value of a type.
  static Enclosure anything(DType dtype);

  [[nodiscard]] bool has_numbers() const { return low <= high; }
  // Whether it is one value, which is not NaN.
  [[nodiscard]] bool is_single() const { return !nan && low == high && !precedes(low, high); }
  [[nodiscard]] bool is(double value) const { return is_single() && contains(value); }
  [[nodiscard]] bool is_finite() const { return !nan && std::isfinite(low) && std::isfinite(high); }
  [[nodiscard]] bool contains(double value) const {
    return std::isnan(value) ? nan : !precedes(value, low) && !precedes(high, value);
  }
  // The greater of those of its finite ends.
  [[nodiscard]] double magnitude() const {
    return std::max(std::isfinite(low) ? std::abs(low) : 0, std::isfinite(high) ? std::abs(high) : 0);
  }
  // "[1.5, inf] or NaN".
  [[nodiscard]] std::string describe() const;

  void add(double value) { add(of(value)); }
  void add(const Enclosure& other) {
    if (precedes(other.low, low)) low = other.low;
    if (precedes(high, other.high)) high = other.high;
    nan |= other.nan;
  }
};

// The operations of the language are monotonic in each operand between these, and have no NaN or pole there.
inline constexpr std::array<double, 8> kLandmarks = {-FLT_MAX,     -1, -FLT_TRUE_MIN, -0.0, 0.0,
                                                     FLT_TRUE_MIN, 1,  FLT_MAX};

// Encloses what such a function gives for all values of its operands, by trying their ends and landmarks.
template <class Function, class... Rest>
Enclosure image(const Function& function, const Enclosure& first, const Rest&... rest) {
  Enclosure result;
  const auto visit = [&](double x) {
    if constexpr (sizeof...(Rest) == 0)
      result.add(function(x));
    else
      result.add(image([&](auto... others) { return function(x, others...); }, rest...));
  };
  if (first.nan) visit(NAN);
  if (first.has_numbers()) visit(first.low);
  if (!precedes(first.low, first.high)) return result;
  visit(first.high);
  for (const double landmark : kLandmarks)
    if (precedes(first.low, landmark) && precedes(landmark, first.high)) visit(landmark);
  return result;
}

// Exact results as a type holds them: floats are rounded, and integers wrap.
Enclosure fitted(const Enclosure& exact, DType dtype);
// The language's `cast`.
Enclosure cast(const Enclosure& value, DType from, DType to);

}  // namespace tlc::fuzz
