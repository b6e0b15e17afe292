#include "tools/fuzz/spread.h"

#include <array>
#include <numbers>

namespace tlc::fuzz {
namespace {

// Where a function or a conversion overflows, underflows, saturates or changes its way of rounding.
constexpr std::array kEdges = {0.5,
                               1.0,
                               2.5,
                               std::numbers::pi,
                               126 * std::numbers::ln2,
                               128 * std::numbers::ln2,
                               150 * std::numbers::ln2,
                               126.0,
                               128.0,
                               256.0,
                               464.0,
                               32768.0,
                               61440.0,
                               65520.0,
                               0x1p-25,
                               0x1p23,
                               0x1p31,
                               0x1p32,
                               0x1p63,
                               0x1p64,
                               0x1p-64,
                               0x1p126};

int between(std::mt19937_64& engine, int low, int high) {
  return low + static_cast<int>(engine() % (high - low + 1));
}

double special_magnitude(std::mt19937_64& engine, const Format& format) {
  if (between(engine, 0, 2) == 0) {
    const double edge = kEdges.at(engine() % kEdges.size());
    return edge * (1 + between(engine, -1, 1) * format.epsilon());
  }
  const std::array<double, 10> extremes = {0,
                                           0,
                                           1,
                                           INFINITY,
                                           INFINITY,
                                           NAN,
                                           format.least(),
                                           format.least_normal() - format.least(),
                                           format.least_normal(),
                                           format.greatest};
  return extremes.at(engine() % extremes.size());
}

}  // namespace

Spread draw_spread(std::mt19937_64& engine, DType dtype) {
  const Format format = format_of(dtype);
  const int bottom = format.least_exponent - format.fraction_bits;
  const int top = std::ilogb(format.greatest);
  const int anywhere = between(engine, bottom, top - 2);
  const int large = between(engine, 2, top / 3);
  const std::array<std::pair<int, int>, 10> exponents = {{{-3, 1},
                                                          {-3, 1},
                                                          {0, 4},
                                                          {5, 7},  // where exponentials leave f32
                                                          {large, large + 2},
                                                          {anywhere, anywhere + 2},
                                                          {anywhere, anywhere + 2},
                                                          {top - 3, top},
                                                          {bottom, format.least_exponent + 1},
                                                          {bottom, top}}};
  const auto [least, greatest] = exponents.at(engine() % exponents.size());
  constexpr std::array kSpecials = {0, 0, 2, 8, 50, 300};
  return {least, greatest, kSpecials.at(engine() % kSpecials.size()), between(engine, 0, 5) == 0,
          between(engine, 0, 5) == 0};
}

double draw_number(std::mt19937_64& engine, DType dtype, const Spread& spread) {
  const Format format = format_of(dtype);
  const double sign = between(engine, 0, 1) == 0 ? 1 : -1;
  if (between(engine, 0, 1023) < spread.specials)
    return rounded(sign * special_magnitude(engine, format), dtype);
  const int bits = spread.is_coarse ? 2 : format.fraction_bits;
  const double significand = between(engine, 1 << bits, (2 << bits) - 1);
  const int exponent = between(engine, spread.least_exponent, spread.greatest_exponent);
  return rounded(std::ldexp(spread.is_positive ? significand : sign * significand, exponent - bits), dtype);
}

}  // namespace tlc::fuzz
