// The bounds on programs that round: they hold what a device may give, and little else.
#include <gtest/gtest.h>

#include <algorithm>

#include "tools/fuzz/sums.h"

namespace tlc::fuzz {
namespace {

constexpr double kInfinity = tl::infinity;

// The bound of a term of constants.
Number bound(const Term& term, Arithmetic& arithmetic) {
  if (term.op == Op::kReal) return arithmetic.number(Enclosure::of(real_of(term)));
  std::vector<Number> operands;
  for (const Term& operand : term.operands) operands.push_back(bound(operand, arithmetic));
  return arithmetic.apply(term, operands);
}

Enclosure bound(const Term& term, bool fused_math = true) {
  Arithmetic arithmetic(fused_math);
  return bound(term, arithmetic).value;
}

std::string described(const Term& term, bool fused_math = true) { return bound(term, fused_math).describe(); }

Term f(double number) { return real(number, tl::f32); }

bool lies_in(const Enclosure& inner, const Enclosure& outer) {
  return (!inner.nan || outer.nan) &&
         (!inner.has_numbers() || (outer.contains(inner.low) && outer.contains(inner.high)));
}

std::vector<double> numbers(std::mt19937_64& engine, DType dtype, size_t count) {
  const Spread spread = draw_spread(engine, dtype);
  std::vector<double> drawn(count);
  std::ranges::generate(drawn, [&] { return draw_number(engine, dtype, spread); });
  return drawn;
}

TEST(Bounds, IeeeOperationsHaveOneAnswer) {
  EXPECT_EQ(described(f(0.1) + f(0.2)), "0.300000012");
  EXPECT_EQ(described(f(-0.0) + f(-0.0)), "-0");
  EXPECT_EQ(described(f(kInfinity) * f(0)), "NaN");
  EXPECT_EQ(described(f(0x1p-149) * f(3)), "4.20389539e-45");
  EXPECT_EQ(described(apply(Op::kMax, {f(-0.0), f(0)})), "0");
  EXPECT_EQ(described(apply(Op::kMin, {f(1), f(NAN)})), "NaN");
  EXPECT_EQ(described(real(65504, tl::f16) + real(16, tl::f16)), "inf");
  EXPECT_EQ(described(converted(f(-kInfinity), tl::e4m3)), "-448");
  EXPECT_EQ(described(converted(f(NAN), tl::i32)), "0");
  EXPECT_EQ(described(converted(f(-3.5), tl::u8)), "0");
  // Rounding the sum to a double first would make it a tie.
  EXPECT_EQ(bound(apply(Op::kFma, {f(0x1.001p0), f(0x1.001p0), f(0x1p-100)})).low, 0x1.002002p0);
}

TEST(Bounds, OnlyAnF32ProductMayFuse) {
  EXPECT_EQ(described(f(0x1.001p0) * f(0x1.001p0) - f(0x1.002p0)), "[0, 5.96046448e-08]");
  EXPECT_EQ(described(f(0x1.001p0) * f(0x1.001p0) - f(0x1.002p0), false), "0");
  EXPECT_EQ(described(f(0x1p127) * f(2) - f(0x1p127)), "[1.70141183e+38, inf]");
  const Term half = real(1 + 0x1p-10, tl::f16);
  EXPECT_EQ(described(half * half - real(1 + 0x1p-9, tl::f16)), "0");
}

TEST(Bounds, QuotientsAndExponentialsMayBeAFewUnitsOff) {
  EXPECT_EQ(described(f(6) / f(3)), "[1.99999976, 2.00000024]");
  EXPECT_EQ(described(f(1) / f(3), false), "0.333333343");
  EXPECT_EQ(described(f(0x1p-147) / f(3)), "[0, 2.80259693e-45]");
  EXPECT_EQ(described(call(Function::kExp2, f(3))), "[7.99999809, 8.00000191]");
  EXPECT_TRUE(bound(call(Function::kExp2, f(-127))).contains(0));
  EXPECT_FALSE(bound(call(Function::kExp2, f(-125))).contains(0));
  EXPECT_FALSE(bound(call(Function::kExp2, f(-127)), false).contains(0));
  EXPECT_TRUE(bound(call(Function::kSigmoid, f(-88))).contains(0));
  EXPECT_FALSE(bound(f(2) / (f(1) + call(Function::kExp, f(88)))).contains(0));
  EXPECT_EQ(described(call(Function::kExp, f(-kInfinity))), "0");
  const Enclosure logistic = bound(call(Function::kExp, f(88)) / (f(1) + call(Function::kExp, f(88))));
  EXPECT_TRUE(lies_in(logistic, {1 - 2e-5, 1 + 2e-5})) << logistic.describe();
}

TEST(Bounds, AnIntervalHoldsTheResultsOfItsMembers) {
  std::vector<Term> terms;
  for (const Op op : {Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kDivide, Op::kPow, Op::kMin, Op::kMax,
                      Op::kLess, Op::kGreaterEqual, Op::kEqual, Op::kNotEqual})
    terms.push_back(apply(op, {f(0), f(0)}));
  for (const Op op : {Op::kFma, Op::kClamp}) terms.push_back(apply(op, {f(0), f(0), f(0)}));
  terms.push_back(apply(Op::kAbs, {f(0)}));
  for (int function = 0; function <= static_cast<int>(Function::kIsInf); ++function)
    terms.push_back(call(static_cast<Function>(function), f(0)));
  for (const DType dtype : {tl::boolean, tl::i8, tl::u32, tl::i64, tl::f16, tl::bf16, tl::e4m3, tl::e5m2})
    terms.push_back(converted(f(0), dtype));

  std::mt19937_64 engine(1);
  Arithmetic arithmetic(true);
  for (const Term& term : terms) {
    for (int round = 0; round < 2000; ++round) {
      std::vector<Number> members;
      std::vector<Number> intervals;
      std::string operands;
      while (members.size() < term.operands.size()) {
        const std::vector<double> drawn = numbers(engine, tl::f32, 1 + engine() % 3);
        Enclosure interval;
        for (const double number : drawn) interval.add(number);
        members.push_back(arithmetic.number(Enclosure::of(drawn[0])));
        intervals.push_back(arithmetic.number(interval));
        operands += members.back().value.describe() + " in " + interval.describe() + "; ";
      }
      const Enclosure inner = arithmetic.apply(term, members).value;
      const Enclosure outer = arithmetic.apply(term, intervals).value;
      ASSERT_TRUE(lies_in(inner, outer)) << "term " << &term - terms.data() << ": " << operands
                                         << inner.describe() << " is not in " << outer.describe();
    }
  }
}

TEST(Bounds, ASumHoldsEveryOrder) {
  std::mt19937_64 engine(2);
  for (int round = 0; round < 20'000; ++round) {
    const DType dtype = std::array{tl::f32, tl::f16, tl::bf16}.at(round % 3);
    std::vector<double> terms = numbers(engine, dtype, 1 + engine() % 24);
    Sum sum;
    for (const double term : terms) sum.add(Enclosure::of(term));
    if (round % 2 == 0 && !sum.total(Adder::of(dtype)).nan) std::ranges::sort(terms);
    while (terms.size() > 1) {
      const double last = terms.back();
      terms.pop_back();
      double& other = round % 2 == 0 ? terms.back() : terms[engine() % terms.size()];
      other = rounded(other + last, dtype);
    }
    const Enclosure total = sum.total(Adder::of(dtype));
    ASSERT_TRUE(total.contains(terms[0])) << terms[0] << " is not in " << total.describe();
  }
}

TEST(Bounds, ASumOverflowsOnlyIfSomeOrderDoes) {
  const auto total = [](std::initializer_list<double> terms) {
    Sum sum;
    for (const double term : terms) sum.add(Enclosure::of(term));
    return sum.total(Adder::of(tl::f32));
  };
  EXPECT_TRUE(total({0x1p126, -0x1p126, 0x1p126, -0x1p126}).is_finite());
  EXPECT_TRUE(total({0x1p127, -0x1p127, 0x1p127, -0x1p127}).nan);
  EXPECT_EQ(total({kInfinity, -0x1p127, 1}).describe(), "inf");
  EXPECT_EQ(total({kInfinity, -0x1p127, -0x1p127}).describe(), "inf or NaN");
  EXPECT_EQ(total({kInfinity, -kInfinity}).describe(), "NaN");
}

// A tensor core that aligns a group of products and the sum so far by their exponents, keeps `bits` bits of
// each below the greatest, and truncates their sum too.
double truncating_product(std::span<const double> a, std::span<const double> b, double sum, DType dtype,
                          int bits) {
  constexpr size_t kGroup = 8;
  const auto cut = [&](double x, int exponent) {
    return std::ldexp(std::trunc(std::ldexp(x, bits - exponent)), exponent - bits);
  };
  const auto exponent_of = [](double x, DType type) {
    return std::max(std::ilogb(x), format_of(type).least_exponent);
  };
  for (size_t first = 0; first < a.size(); first += kGroup) {
    int top = exponent_of(sum, tl::f32);
    for (size_t k = first; k < first + kGroup; ++k)
      if (a[k] * b[k] != 0) top = std::max(top, exponent_of(a[k], dtype) + exponent_of(b[k], dtype));
    sum = cut(sum, top);
    for (size_t k = first; k < first + kGroup; ++k) sum += cut(a[k] * b[k], top);
    sum = rounded(cut(sum, exponent_of(sum, tl::f32)), tl::f32);
    if (std::isinf(sum)) break;
  }
  return sum;
}

TEST(Bounds, AProductHoldsWhatTruncatingTensorCoresGive) {
  constexpr int64_t kDepth = 32;
  std::mt19937_64 engine(3);
  const auto finite_numbers = [&](DType dtype, size_t count) {
    std::vector<double> drawn = numbers(engine, dtype, count);
    std::ranges::replace_if(drawn, [](double x) { return !std::isfinite(x); }, 0);
    return drawn;
  };
  const auto factor = [](const std::vector<double>& line) {
    Factor result = {.depth = kDepth};
    for (const double x : line) result.elements.push_back(Enclosure::of(x));
    return result;
  };
  for (int round = 0; round < 20'000; ++round) {
    const DType dtype = std::array{tl::f16, tl::bf16, tl::e4m3, tl::e5m2}.at(round % 4);
    const std::vector<double> a = finite_numbers(dtype, kDepth);
    const std::vector<double> b = finite_numbers(dtype, kDepth);
    const double start = round % 3 == 0 ? finite_numbers(tl::f32, 1)[0] : 0;
    Sum sum;
    sum.add(Enclosure::of(start));
    const Adder adder = add_products(factor(a), factor(b), dtype, false, true, {&sum, 1});
    const double got = truncating_product(a, b, start, dtype, is_fp8(dtype) ? 13 : 23);
    ASSERT_TRUE(sum.total(adder).contains(got)) << got << " is not in " << sum.total(adder).describe();
  }
}

}  // namespace
}  // namespace tlc::fuzz
