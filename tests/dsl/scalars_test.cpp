// What the operators and functions of staged scalars compute, against C++.
#include <tl/dsl.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Numbers = std::vector<double>;

struct Function {
  const char* name;
  std::function<Expr(const Expr&, const Expr&)> staged;
  std::function<double(double, double)> host;
};
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FUNCTION(staged, host)                                    \
  Function {                                                      \
    #staged, [](const Expr& a, const Expr& b) { return staged; }, \
        [](double a, double b) -> double { return host; }         \
  }

class Scalars : public OnDevice {
 protected:
  // Applies every function to every pair of an `a` and a `b`, in one kernel.
  static void expect_same(DType dtype, const Numbers& lefts, const Numbers& rights,
                          const std::vector<Function>& functions, double tolerance = 0) {
    const int64_t rows = std::ssize(lefts);
    const int64_t columns = std::ssize(rights);
    Kernel k("scalars");
    auto A = k.input("a", dtype, {rows});
    auto B = k.input("b", dtype, {columns});
    auto Y = k.output("y", f32, {functions.size(), rows, columns});
    k.grid(1);
    for (auto [i, j] : parallel(rows, columns))
      for (size_t f = 0; f < functions.size(); ++f) Y(f, i, j) = functions[f].staged(A(i), B(j));
    const HostTensor y(f32, {std::ssize(functions), rows, columns});
    compile(k.finish()).run({HostTensor(dtype, {rows}, lefts), HostTensor(dtype, {columns}, rights), y});

    const Numbers results = y.values();
    auto got = results.begin();
    for (const Function& function : functions) {
      for (const double a : lefts) {
        for (const double b : rights) {
          const double want = static_cast<float>(function.host(a, b));
          const bool same = *got == want || (std::isnan(*got) && std::isnan(want)) ||
                            (std::isfinite(want) && std::abs(*got - want) < tolerance * (1 + std::abs(want)));
          EXPECT_TRUE(same) << function.name << " of " << a << ", " << b << " is " << *got << ", not "
                            << want;
          ++got;
        }
      }
    }
  }
};
TL_ON_EVERY_DEVICE(Scalars);

int64_t whole(double value) { return static_cast<int64_t>(value); }

TEST_P(Scalars, SignedIntegers) {
  for (const DType dtype : {i8, i16, i32, i64}) {
    expect_same(dtype, {-8, -7, -1, 0, 5, 9}, {-4, -3, 1, 2, 5},
                {FUNCTION(a + b * 2 - 1, a + (b * 2) - 1),
                 FUNCTION(-a, -a),
                 FUNCTION(a / b, std::floor(a / b)),
                 FUNCTION(a % b, a - (b * std::floor(a / b))),
                 FUNCTION(ceildiv(a, b), std::ceil(a / b)),
                 FUNCTION(a / 4, std::floor(a / 4)),
                 FUNCTION(a % 4, whole(a) & 3),
                 FUNCTION(a / 2.0, a / 2),
                 FUNCTION(min(a, b), std::min(a, b)),
                 FUNCTION(max(a, b), std::max(a, b)),
                 FUNCTION(abs(a), std::abs(a)),
                 FUNCTION(clamp(a, -2, 6), std::clamp(a, -2.0, 6.0)),
                 FUNCTION(a & b, whole(a) & whole(b)),
                 FUNCTION(a | b, whole(a) | whole(b)),
                 FUNCTION(a ^ b, whole(a) ^ whole(b)),
                 FUNCTION(~a, -a - 1),
                 FUNCTION(a << 2, a * 4),
                 FUNCTION(a >> abs(b), whole(a) >> whole(std::abs(b))),
                 FUNCTION(a < b, a < b),
                 FUNCTION(a <= b, a <= b),
                 FUNCTION(a > b, a > b),
                 FUNCTION(a >= b, a >= b),
                 FUNCTION(a == b, a == b),
                 FUNCTION(a != b, a != b),
                 FUNCTION(a && b > 0, a != 0 && b > 0),
                 FUNCTION(!a || b < 0, a == 0 || b < 0),
                 FUNCTION(true && a > 0, a > 0),
                 FUNCTION((a > 0) + (b > 0), (a > 0 ? 1 : 0) + (b > 0 ? 1 : 0)),
                 FUNCTION(if_then_else(a, b, 7), a != 0 ? b : 7),
                 FUNCTION(cast(u8, a), whole(a) & 255)});
  }
}

TEST_P(Scalars, UnsignedIntegers) {
  expect_same(
      u8, {0, 7, 130, 255}, {1, 9, 200},
      {FUNCTION(a + b, whole(a + b) & 255), FUNCTION(a - b, whole(a - b) & 255),
       FUNCTION(a / b, std::floor(a / b)), FUNCTION(a % b, whole(a) % whole(b)),
       FUNCTION(ceildiv(a, b), std::ceil(a / b)), FUNCTION(a > b, a > b), FUNCTION(max(a, b), std::max(a, b)),
       FUNCTION(a >> 1, std::floor(a / 2)), FUNCTION(a >> b, whole(a) >> (whole(b) % 8)),
       FUNCTION(~a, 255 - a), FUNCTION(abs(a), a), FUNCTION(a - cast(i32, b), a - b),
       FUNCTION(cast(i8, a), a > 127 ? a - 256 : a), FUNCTION(cast(u64, a) < UINT64_MAX, 1)});
}

TEST_P(Scalars, FloatFunctions) {
  expect_same(f32, {-2.5, -0.75, 0, 0.5, 1.5, 3}, {0.25, 2, 7},
              {FUNCTION(a * b - a / b, (a * b) - (a / b)),
               FUNCTION(exp(a), std::exp(a)),
               FUNCTION(exp2(a), std::exp2(a)),
               FUNCTION(expm1(a), std::expm1(a)),
               FUNCTION(log(b), std::log(b)),
               FUNCTION(log2(b), std::log2(b)),
               FUNCTION(log1p(b), std::log1p(b)),
               FUNCTION(sqrt(b), std::sqrt(b)),
               FUNCTION(rsqrt(b), 1 / std::sqrt(b)),
               FUNCTION(tanh(a), std::tanh(a)),
               FUNCTION(sigmoid(a), 1 / (1 + std::exp(-a))),
               FUNCTION(erf(a), std::erf(a)),
               FUNCTION(sin(a), std::sin(a)),
               FUNCTION(cos(a), std::cos(a)),
               FUNCTION(pow(b, a), std::pow(b, a)),
               FUNCTION(floor(a), std::floor(a)),
               FUNCTION(ceil(a), std::ceil(a)),
               FUNCTION(round(a), std::nearbyint(a)),
               FUNCTION(fma(a, b, 3), (a * b) + 3),
               FUNCTION(cast(i32, a), std::trunc(a)),
               FUNCTION(bitcast(u32, a) >> 31, a < 0)},
              1e-5);
}

TEST_P(Scalars, SpecialValues) {
  const Numbers values = {-infinity, -0.0, 1.5, infinity, std::nan("")};
  for (const DType dtype : {f16, bf16, f32}) {
    expect_same(dtype, values, values,
                {FUNCTION(a + b, a + b), FUNCTION(3 / -a, 3 / -a), FUNCTION(isnan(a), std::isnan(a)),
                 FUNCTION(isinf(a), std::isinf(a)),
                 FUNCTION(max(a, b), std::isunordered(a, b) ? std::nan("") : std::max(a, b)),
                 FUNCTION(min(a, b), std::isunordered(a, b) ? std::nan("") : std::min(a, b)),
                 FUNCTION(a == b, a == b), FUNCTION(a != b, a != b), FUNCTION(a < b, a < b),
                 FUNCTION(abs(a), std::abs(a)),
                 FUNCTION(cast(i8, a), std::isnan(a) ? 0 : std::trunc(std::clamp(a, -128.0, 127.0)))});
  }
}

TEST_P(Scalars, DivisionIsRightOverTheWholeRange) {
  const Numbers numbers = {0,          -0.0,     1,         -3,       6,         7,         49,
                           0x1.8p-140, 0x1p-126, 0x1.cp-70, 0x1.4p70, 0x1.8p127, -INFINITY, NAN};
  expect_same(f32, numbers, numbers,
              {FUNCTION(a / b, a / b), FUNCTION(a / 49, a / 49),
               FUNCTION(1 / (a / b) < 0, 1.0F / static_cast<float>(a / b) < 0)});
}

TEST_P(Scalars, SigmoidOfAScaledSumIsAccurateInItsTails) {
  constexpr int64_t kCount = 2048;
  Kernel k("sigmoid");
  auto X = k.input("x", f32, {kCount});
  auto Y = k.output("y", f32, {kCount});
  k.grid(1);
  auto x = alloc_fragment(f32, {kCount});
  copy(X, x);
  for (const Expr i : parallel(kCount)) x(i) = sigmoid(x(i) * 0.5 - 3);
  copy(x, Y);
  Numbers inputs = {INFINITY, INFINITY, -INFINITY, -INFINITY, NAN, NAN, -1000, -1000};
  while (inputs.size() < kCount) inputs.push_back((static_cast<double>(inputs.size()) - 1024) / 16);
  const HostTensor y(f32, {kCount});
  compile(k.finish()).run({HostTensor(f32, {kCount}, inputs), y});
  const Numbers got = y.values();
  for (int64_t i = 0; i < kCount; ++i) {
    const double want = 1 / (1 + std::exp(3 - inputs[i] / 2));
    if (std::isnan(want))
      EXPECT_TRUE(std::isnan(got[i]));
    else
      EXPECT_NEAR(got[i], want, (want * 1e-5) + 0x1p-126) << inputs[i];
  }
}

TEST_P(Scalars, HalvesRoundAtEachStep) {
  expect_same(f16, {2048}, {1}, {FUNCTION(a + b + b, 2048), FUNCTION(a + cast(f32, b) + b, 2050)});
}

TEST(Promotion, FollowsTheTable) {
  Kernel k("types");
  const Expr half = k.scalar("half", f16);
  const Expr byte = k.scalar("byte", u8);
  const Expr size = k.dims("size");
  EXPECT_EQ((half * 2.5).dtype(), f16);
  EXPECT_EQ((half + cast(bf16, half)).dtype(), f32);
  EXPECT_EQ((half + size).dtype(), f32);
  EXPECT_EQ((byte + 1).dtype(), u8);
  EXPECT_EQ((byte * 0.5).dtype(), f32);
  EXPECT_EQ((byte + size).dtype(), i64);
  EXPECT_EQ((byte << size).dtype(), u8);
  EXPECT_EQ((half * (size > 0)).dtype(), f16);
  EXPECT_EQ(((size > 0) & (size < 9)).dtype(), boolean);
  EXPECT_EQ(if_then_else(size > 0, 1, 0.5).dtype(), f32);
  EXPECT_EQ(exp(size).dtype(), f32);
  static_assert(ceildiv(7, 2) == 4 && ceildiv(-7, 2) == -3 && ceildiv(8, 2) == 4);
}

}  // namespace
}  // namespace tl::test
