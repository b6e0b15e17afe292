// The scalar evaluator that `ref` and `sim` share, at the edges of each type.
#include "runtime/cpu/common/scalar.h"

#include <gtest/gtest.h>

#include <limits>

#include "llvm/ADT/APFloat.h"

namespace tlc::cpu {
namespace {

constexpr ScalarType kI8 = {Format::Integer, 8};
constexpr ScalarType kI32 = {Format::Integer, 32};
constexpr ScalarType kI64 = {Format::Integer, 64};
constexpr ScalarType kF16 = {Format::F16, 16};
constexpr ScalarType kF32 = {Format::F32, 32};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Element apply(std::string_view name, ScalarType from, ScalarType to, Element a, Element b) {
  Lanes first;
  Lanes second;
  Lanes result;
  first.fill(a);
  second.fill(b);
  ScalarOperation{find_scalar_function(name), {from, from, from}, to}.evaluate(
      result, {&first, &second, &first}, kAllLanes);
  return result.get(kLanes - 1);
}

uint64_t binary(std::string_view name, ScalarType type, uint64_t a, uint64_t b) {
  return apply(name, type, type, {a}, {b}).bits;
}

uint64_t from_f32(std::string_view name, ScalarType to, float value) {
  return apply(name, kF32, to, {bits_of(value)}, {}).bits;
}

TEST(Scalar, IntegersWrap) {
  EXPECT_EQ(binary("arith.addi", kI8, 200, 100), 44);
  EXPECT_EQ(binary("arith.divsi", kI64, 1ULL << 63, ~0ULL), 1ULL << 63);
  EXPECT_EQ(binary("arith.remsi", kI64, 1ULL << 63, ~0ULL), 0);
  EXPECT_EQ(binary("arith.divsi", kI8, 256 - 7, 2), 256 - 3);
  EXPECT_EQ(binary("arith.remsi", kI8, 256 - 7, 2), 256 - 1);
  EXPECT_EQ(binary("arith.floordivsi", kI8, 256 - 7, 2), 256 - 4);
  EXPECT_EQ(binary("arith.floordivsi", kI8, 7, 2), 3);
  EXPECT_EQ(binary("arith.ceildivsi", kI8, 256 - 7, 2), 256 - 3);
  EXPECT_EQ(binary("arith.ceildivsi", kI8, 7, 2), 4);
}

TEST(Scalar, LongShiftsGiveZeroOrTheSign) {
  EXPECT_EQ(binary("arith.shli", kI32, 1, 32), 0);
  EXPECT_EQ(binary("arith.shrui", kI64, ~0ULL, 64), 0);
  EXPECT_EQ(binary("arith.shrsi", kI8, 0x80, 200), 0xff);
}

TEST(Scalar, ConversionsToIntegersSaturate) {
  EXPECT_EQ(from_f32("arith.fptosi", kI8, 300), 127);
  EXPECT_EQ(from_f32("arith.fptosi", kI8, -300), 128);
  EXPECT_EQ(from_f32("arith.fptosi", kI64, 1e30F), ~0ULL >> 1);
  EXPECT_EQ(from_f32("arith.fptosi", kI32, kNan), 0);
  EXPECT_EQ(from_f32("arith.fptoui", kI8, -3), 0);
  EXPECT_EQ(from_f32("arith.fptoui", kI8, 256), 255);
}

TEST(Scalar, MaximumKeepsNanAndOrdersZeros) {
  EXPECT_TRUE(std::isnan(as_float(binary("arith.maximumf", kF32, bits_of(1), bits_of(kNan)))));
  EXPECT_TRUE(std::isnan(as_float(binary("arith.minimumf", kF32, bits_of(kNan), bits_of(1)))));
  EXPECT_EQ(binary("arith.maxnumf", kF32, bits_of(1), bits_of(kNan)), bits_of(1));
  EXPECT_EQ(binary("arith.maximumf", kF32, bits_of(-0.0F), bits_of(0)), bits_of(0));
  EXPECT_EQ(binary("arith.minimumf", kF32, bits_of(0), bits_of(-0.0F)), bits_of(-0.0F));
}

TEST(Scalar, HalvesRoundAsLlvmDoes) {
  for (const auto& [format, semantics] : {std::pair(Format::F16, &llvm::APFloat::IEEEhalf()),
                                          std::pair(Format::BF16, &llvm::APFloat::BFloat())}) {
    for (uint32_t bits = 0; bits < 0xffff; ++bits) {
      const float value = to_float(bits, format);
      if (std::isnan(value)) continue;
      ASSERT_EQ(bits_of(value), bits_of(llvm::APFloat(*semantics, llvm::APInt(16, bits)).convertToFloat()));
      const uint32_t tie = bits_of(value) + (format == Format::F16 ? 0x1000 : 0x8000);
      for (const float near : {value, as_float(tie - 1), as_float(tie), as_float(tie + 1), value * 1.5F}) {
        if (std::isnan(near)) continue;
        llvm::APFloat expected(near);
        bool inexact = false;
        expected.convert(*semantics, llvm::APFloat::rmNearestTiesToEven, &inexact);
        ASSERT_EQ(from_float(near, format), expected.bitcastToAPInt().getZExtValue()) << near;
      }
    }
  }
  EXPECT_EQ(binary("arith.addf", kF16, from_float(2048, Format::F16), from_float(3, Format::F16)),
            from_float(2052, Format::F16));
}

TEST(Scalar, PoisonFollowsBytes) {
  const Element high_half = {0, Poison(7, 0b1100)};
  EXPECT_FALSE(apply("arith.andi", kI32, kI32, high_half, {0xffff}).poison);
  EXPECT_FALSE(apply("arith.shli", kI32, kI32, high_half, {16}).poison);
  EXPECT_EQ(apply("arith.shrui", kI32, kI32, high_half, {16}).poison.bytes(), 0b0011);
  EXPECT_EQ(apply("arith.addi", kI32, kI32, high_half, {1}).poison.bytes(), 0b1111);
  EXPECT_EQ(apply("arith.ori", kI32, kI32, {1}, high_half).poison.origin(), 7);
}

}  // namespace
}  // namespace tlc::cpu
