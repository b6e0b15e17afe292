// Random floats from any part of a type's range.
#pragma once

#include <random>

#include "tools/fuzz/formats.h"

namespace tlc::fuzz {

// How the numbers of a tensor are distributed. By default they are ordinary: from 1/8 to 4, of either sign.
struct Spread {
  int least_exponent = -3;
  int greatest_exponent = 1;
  int specials = 0;          // among 1,024 numbers: zeros, infinities, NaN, and the edges of ranges
  bool is_coarse = false;    // two bits of fraction, which make ties and exact quotients
  bool is_positive = false;  // but for the specials

  bool operator==(const Spread&) const = default;
};

// One that is not ordinary.
Spread draw_spread(std::mt19937_64& engine, DType dtype);
// A number that the type holds.
double draw_number(std::mt19937_64& engine, DType dtype, const Spread& spread);

}  // namespace tlc::fuzz
