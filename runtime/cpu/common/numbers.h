// The scalar types, and conversions between their bits and the host's numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tlc::cpu {

enum class Format : uint8_t { Integer, F16, BF16, F32, E4M3, E5M2 };

struct ScalarType {
  Format format = Format::Integer;
  uint8_t width = 64;

  bool is_float() const { return format != Format::Integer; }
  int bytes() const { return (width + 7) / 8; }
  bool operator==(const ScalarType&) const = default;
};

constexpr uint64_t low_bits(int width) { return ~uint64_t{0} >> (64 - width); }
constexpr int64_t sign_extend(uint64_t bits, int width) {
  return static_cast<int64_t>(bits << (64 - width)) >> (64 - width);
}

inline float as_float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

inline float from_e4m3(uint64_t bits) {
  const int magnitude = static_cast<int>(bits & 0x7f);
  const int binades = std::max(magnitude >> 3, 1) - 1;
  const float value =
      magnitude == 0x7f ? NAN : std::ldexp(static_cast<float>(magnitude - (binades << 3)), binades - 9);
  return (bits & 0x80) != 0 ? -value : value;
}

// Rounds to nearest even, and saturates.
inline uint64_t to_fp8(float value, Format format) {
  if (std::isnan(value)) return 0x7f;
  const bool is_e4m3 = format == Format::E4M3;
  const uint64_t sign = std::signbit(value) ? 0x80 : 0;
  if (std::isinf(value) && !is_e4m3) return sign | 0x7c;
  const int fraction = is_e4m3 ? 3 : 2;
  const int least = is_e4m3 ? -6 : -14;
  const float magnitude = std::min(std::fabs(value), is_e4m3 ? 448.0F : 57344.0F);
  const int exponent = std::max(std::ilogb(magnitude), least);
  return sign | (((exponent - least) << fraction) + std::lrint(std::ldexp(magnitude, fraction - exponent)));
}

inline float to_float(uint64_t bits, Format format) {
  if (format == Format::E4M3) return from_e4m3(bits);
  if (format == Format::E5M2) return to_float(bits << 8, Format::F16);
  if (format != Format::F16) return as_float(format == Format::BF16 ? bits << 16 : bits);
  const uint64_t sign = (bits & 0x8000) << 16;
  const uint64_t magnitude = bits & 0x7fff;
  if (magnitude < 0x400) return as_float(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
  return as_float(sign | ((magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

// Rounds to nearest even.
inline uint64_t from_float(float value, Format format) {
  const uint32_t bits = bits_of(value);
  if (format == Format::F32) return bits;
  if (format == Format::E4M3 || format == Format::E5M2) return to_fp8(value, format);
  if (std::isnan(value)) return 0x7fff;
  if (format == Format::BF16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const uint32_t sign = bits >> 16 & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  // Floats near 0.5 are as far apart as subnormal halves, so the addition does the rounding.
  if (magnitude < bits_of(0x1p-14F)) return sign | (bits_of(as_float(magnitude) + 0.5F) - bits_of(0.5F));
  return sign | std::min<uint32_t>((magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13, 0x7c00);
}

// Truncates and saturates; NaN gives 0.
inline uint64_t float_to_integer(float value, int width, bool is_unsigned) {
  if (std::isnan(value)) return 0;
  const float half_range = static_cast<float>(uint64_t{1} << (width - 1));
  if (is_unsigned) {
    if (value >= 2 * half_range) return low_bits(width);
    return value <= 0 ? 0 : static_cast<uint64_t>(value);
  }
  if (value >= half_range) return low_bits(width) >> 1;
  return static_cast<uint64_t>(static_cast<int64_t>(std::max(value, -half_range))) & low_bits(width);
}

// IEEE 754's maximum and minimum: a NaN wins, and -0 is less than +0.
inline float maximum(float a, float b) {
  if (a == b) return as_float(bits_of(a) & bits_of(b));
  return a > b || std::isnan(a) ? a : b;
}
inline float minimum(float a, float b) { return -maximum(-a, -b); }

// The fixed sizes let each copy be one instruction.
inline uint64_t load_bits(const std::byte* address, int bytes) {
  const auto load = [&](auto bits) -> uint64_t {
    std::memcpy(&bits, address, sizeof bits);
    return bits;
  };
  if (bytes == 2) return load(uint16_t{});
  if (bytes == 4) return load(uint32_t{});
  return bytes == 1 ? load(uint8_t{}) : load(uint64_t{});
}

inline void store_bits(std::byte* address, int bytes, uint64_t bits) {
  const auto store = [&](auto narrow) { std::memcpy(address, &narrow, sizeof narrow); };
  switch (bytes) {
    case 1: store(static_cast<uint8_t>(bits)); break;
    case 2: store(static_cast<uint16_t>(bits)); break;
    case 4: store(static_cast<uint32_t>(bits)); break;
    default: store(bits);
  }
}

}  // namespace tlc::cpu
