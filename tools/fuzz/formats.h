// The range and the rounding of each float type, restated apart from the devices.
#pragma once

#include <tl/types.h>

#include <cmath>

namespace tlc::fuzz {

using tl::DType;

struct Format {
  int fraction_bits;
  int least_exponent;  // of a normal number
  double greatest;

  [[nodiscard]] double epsilon() const { return std::ldexp(1.0, -fraction_bits); }
  [[nodiscard]] double least_normal() const { return std::ldexp(1.0, least_exponent); }
  [[nodiscard]] double least() const { return least_normal() * epsilon(); }
};

Format format_of(DType dtype);

// To f32 and then to the type, each time to the nearest even. The 8-bit floats saturate.
double rounded(double number, DType dtype);

}  // namespace tlc::fuzz
