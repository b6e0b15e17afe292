#include "tools/fuzz/enclosure.h"

#include <fmt/format.h>
#include <tl/tensor.h>

#include <algorithm>

#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

Enclosure Enclosure::anything(DType dtype) {
  if (is_float(dtype)) return {-INFINITY, INFINITY, true};
  if (dtype == tl::boolean) return {0, 1};
  const double count = std::ldexp(1.0, 8 * tl::dtype_bytes(dtype));
  return is_signed(dtype) ? Enclosure{-count / 2, count / 2 - 1} : Enclosure{0, count - 1};
}

std::string Enclosure::describe() const {
  if (!has_numbers()) return nan ? "NaN" : "nothing";
  return (precedes(low, high) ? fmt::format("[{:.9g}, {:.9g}]", low, high) : fmt::format("{:.9g}", low)) +
         (nan ? " or NaN" : "");
}

Enclosure fitted(const Enclosure& exact, DType dtype) {
  if (!exact.has_numbers()) return exact;
  if (is_float(dtype)) return {rounded(exact.low, dtype), rounded(exact.high, dtype), exact.nan};
  const Enclosure range = Enclosure::anything(dtype);
  if (exact.magnitude() >= 0x1p53) return range;
  // Adding 0 turns -0 into it.
  if (exact.low >= range.low && exact.high <= range.high) return {exact.low + 0.0, exact.high + 0.0};
  const double count = range.high - range.low + 1;
  const double excess = std::floor((exact.low - range.low) / count) * count;
  return count < 0x1p53 && exact.high - excess <= range.high
             ? Enclosure{exact.low - excess, exact.high - excess}
             : range;
}

Enclosure cast(const Enclosure& value, DType from, DType to) {
  if (from == to) return value;
  if (to == tl::boolean) return image([](double x) { return x != 0 ? 1.0 : 0.0; }, value);
  if (is_float(to) || !is_float(from)) return fitted(value, to);
  const Enclosure range = Enclosure::anything(to);
  return image(
      [&](double x) { return std::isnan(x) ? 0 : std::clamp(std::trunc(x), range.low, range.high) + 0.0; },
      value);
}

}  // namespace tlc::fuzz
