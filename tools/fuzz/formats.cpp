#include "tools/fuzz/formats.h"

#include <algorithm>
#include <cfloat>

namespace tlc::fuzz {

Format format_of(DType dtype) {
  switch (dtype) {
    case tl::f16: return {10, -14, 65504};
    case tl::bf16: return {7, -126, 0x1.fep127};
    case tl::e4m3: return {3, -6, 448};
    case tl::e5m2: return {2, -14, 57344};
    default: return {23, -126, FLT_MAX};
  }
}

double rounded(double number, DType dtype) {
  number = static_cast<float>(number);
  if (dtype == tl::f32 || number == 0 || std::isnan(number)) return number;
  const Format format = format_of(dtype);
  if (std::isinf(number)) return dtype == tl::e4m3 ? std::copysign(format.greatest, number) : number;
  const int last_place = std::max(std::ilogb(number), format.least_exponent) - format.fraction_bits;
  number = std::ldexp(std::nearbyint(std::ldexp(number, -last_place)), last_place);
  if (std::abs(number) <= format.greatest) return number;
  return std::copysign(dtype == tl::e4m3 || dtype == tl::e5m2 ? format.greatest : INFINITY, number);
}

}  // namespace tlc::fuzz
