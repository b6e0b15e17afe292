// Element types and their conversions to and from double.
#include "runtime/launcher/tensor/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

struct TypeInfo {
  std::string_view name;
  int bytes;
};

// In the order of tl::DType.
constexpr auto kTypes = std::to_array<TypeInfo>({{"bool", 1},
                                                 {"i8", 1},
                                                 {"u8", 1},
                                                 {"i16", 2},
                                                 {"u16", 2},
                                                 {"i32", 4},
                                                 {"u32", 4},
                                                 {"i64", 8},
                                                 {"u64", 8},
                                                 {"f16", 2},
                                                 {"bf16", 2},
                                                 {"f32", 4},
                                                 {"e4m3", 1},
                                                 {"e5m2", 1},
                                                 {"i4", 0},
                                                 {"u4", 0},
                                                 {"e2m1", 0}});

// A float of 8 or 16 bits. The codes are those of magnitudes; the one of all ones is a NaN.
struct NarrowFormat {
  uint64_t sign;
  int fraction_bits;
  int min_exponent;
  uint64_t greatest;  // finite
  uint64_t overflow;  // what a greater number becomes
  bool has_infinity;

  static NarrowFormat of(tl::DType dtype) {
    switch (dtype) {
      case tl::f16: return {0x8000, 10, -14, 0x7bff, 0x7c00, true};
      case tl::bf16: return {0x8000, 7, -126, 0x7f7f, 0x7f80, true};
      case tl::e4m3: return {0x80, 3, -6, 0x7e, 0x7e, false};
      default: return {0x80, 2, -14, 0x7b, 0x7b, true};
    }
  }
};

uint64_t encode_narrow(const NarrowFormat& format, double value) {
  if (std::isnan(value)) return format.sign - 1;
  const uint64_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isinf(value)) return sign | (format.greatest + (format.has_infinity ? 1 : 0));
  const int exponent = std::max(std::ilogb(value), format.min_exponent);
  const auto significand =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  // The significand's leading 1, and a carry out of it, add to the exponent field.
  const uint64_t bits =
      (static_cast<uint64_t>(exponent - format.min_exponent) << format.fraction_bits) + significand;
  return sign | std::min(bits, format.overflow);
}

double decode_narrow(const NarrowFormat& format, uint64_t bits) {
  const uint64_t magnitude = bits & (format.sign - 1);
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  if (magnitude > format.greatest)
    return format.has_infinity && magnitude == format.greatest + 1 ? sign * INFINITY : NAN;
  const uint64_t binades = std::max<uint64_t>(magnitude >> format.fraction_bits, 1) - 1;
  return sign * std::ldexp(static_cast<double>(magnitude - (binades << format.fraction_bits)),
                           static_cast<int>(binades) + format.min_exponent - format.fraction_bits);
}

}  // namespace

tl::DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &TypeInfo::name);
  if (found == kTypes.end()) throw_error("'{}' is not an element type", name);
  return static_cast<tl::DType>(found - kTypes.begin());
}

bool is_float(tl::DType dtype) { return dtype >= tl::f16; }

bool is_signed_integer(tl::DType dtype) { return tl::dtype_name(dtype).starts_with('i'); }

uint64_t encode_element(tl::DType dtype, double value) {
  if (dtype == tl::f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (is_float(dtype)) return encode_narrow(NarrowFormat::of(dtype), value);
  if (dtype == tl::boolean) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const int value_bits = (8 * tl::dtype_bytes(dtype)) - (is_signed_integer(dtype) ? 1 : 0);
  const double limit = std::ldexp(1.0, value_bits);
  if (value >= limit) return ~uint64_t{0} >> (64 - value_bits);
  if (!is_signed_integer(dtype)) return static_cast<uint64_t>(std::max(value, 0.0));
  return static_cast<uint64_t>(static_cast<int64_t>(std::max(value, -limit)));
}

double decode_element(tl::DType dtype, uint64_t bits) {
  if (dtype == tl::f32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_float(dtype)) return decode_narrow(NarrowFormat::of(dtype), bits);
  if (dtype == tl::boolean) return (bits & 0xff) != 0 ? 1 : 0;
  const int unused = 64 - (8 * tl::dtype_bytes(dtype));
  if (is_signed_integer(dtype)) return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
  return static_cast<double>(bits << unused >> unused);
}

}  // namespace tlc

std::string_view tl::dtype_name(DType dtype) { return tlc::kTypes.at(static_cast<size_t>(dtype)).name; }

int tl::dtype_bytes(DType dtype) {
  const auto& [name, bytes] = tlc::kTypes.at(static_cast<size_t>(dtype));
  if (bytes == 0) tlc::throw_error("a tensor of {} is given as u8, with two elements to a byte", name);
  return bytes;
}
