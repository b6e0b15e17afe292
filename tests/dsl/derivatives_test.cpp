// Derivatives of staged functions, against difference quotients in float64.
#include "tests/dsl/applied.h"

namespace tl::test {
namespace {

using Function = std::function<Expr(const Expr&)>;

class Derivatives : public Applying {
 protected:
  static Numbers slopes(const Function& function, const Numbers& points) {
    const int64_t count = std::ssize(points);
    return applied(HostTensor(f32, {count}, points), f32, {count}, [&](const Buffer& from, const Buffer& to) {
      for (const Expr i : parallel(count)) to(i) = derivative(function, from(i));
    });
  }

  // `function` takes both staged values and doubles.
  static void expect_quotients(const auto& function, int line = __builtin_LINE()) {
    constexpr double kStep = 1e-6;
    const Numbers points = {0.125, 0.625, 1.375, 2.75};
    const Numbers got = slopes(function, points);
    for (size_t i = 0; i < points.size(); ++i) {
      const double want = (function(points[i] + kStep) - function(points[i] - kStep)) / (2 * kStep);
      EXPECT_NEAR(got[i], want, 2e-5 * (1 + std::abs(want))) << "line " << line << " at " << points[i];
    }
  }
};
TL_ON_EVERY_DEVICE(Derivatives);

TEST_P(Derivatives, OfEachFunction) {
  using std::abs, std::ceil, std::cos, std::erf, std::exp, std::exp2, std::expm1, std::floor, std::fma,
      std::log, std::log1p, std::log2, std::pow, std::sin, std::sqrt, std::tanh;
  expect_quotients([](const auto& x) { return (x * x - 3 * x) / (1 + x) - -x; });
  expect_quotients([](const auto& x) { return exp(x) * exp2(-x) + expm1(0.5 * x); });
  expect_quotients([](const auto& x) { return log(x) + 2 * log2(x) * log1p(x); });
  expect_quotients([](const auto& x) { return sqrt(x) * tanh(x) + erf(x); });
  expect_quotients([](const auto& x) { return fma(sin(x), cos(2 * x), abs(x - 1)); });
  expect_quotients([](const auto& x) { return pow(x, 2.5) + pow(1 + x, x); });
  expect_quotients([](const auto& x) { return x * floor(x) + ceil(x); });
}

TEST_P(Derivatives, OfChoicesAndVariables) {
  const Numbers points = {-2, 0, 1, 4};
  EXPECT_EQ(slopes([](const Expr& x) { return max(x, 1) + 4 * min(x, 0); }, points), (Numbers{4, 2, 0.5, 1}));
  EXPECT_EQ(slopes([](const Expr& x) { return cast(f16, x) * cast(i32, x); }, points), points);
  EXPECT_EQ(slopes([](const Expr&) { return 3.0; }, points), Numbers(4));
  const auto square = [](const Expr& x) {
    Var y = x;
    y *= x;
    return Expr(y);
  };
  EXPECT_EQ(slopes(square, points), (Numbers{-4, 0, 2, 8}));
  EXPECT_EQ(slopes([&](const Expr& x) { return derivative(square, x); }, points), Numbers(4, 2));
}

TEST_P(Derivatives, AreFiniteWhereAStepIsNot) {
  EXPECT_EQ(slopes([](const Expr& x) { return sigmoid(x); }, {-200, 200}), Numbers(2));
  const Numbers got = slopes([](const Expr& x) { return if_then_else(x > 0, rsqrt(x), x); }, {-1, 0, 4});
  EXPECT_EQ(got[0], 1);
  EXPECT_EQ(got[1], 1);
  EXPECT_NEAR(got[2], -0.0625, 1e-6);
}

TEST_P(Derivatives, ByTheElementsOfATensor) {
  Kernel k("gradients");
  auto W = k.input("w", f16, {k.dims("N")});
  auto Sums = k.output("sums", f32, {W.extent(0)}, {.zeroed = true});
  k.grid(2);
  for (const Expr i : parallel(4)) add_gradients([&] { return W(i) * W(0); }, i + 1, {{W, Sums}});
  const HostTensor sums(f32, {3});
  compile(k.finish()).run({HostTensor(f16, {3}, {2, 5, 7}), sums});
  EXPECT_EQ(sums.values(), (Numbers{2 * (4 + 2 * 5 + 3 * 7), 2 * 2 * 2, 2 * 3 * 2}));
}

TEST(DerivativeErrors, NameWhatCannotBeFollowed) {
  Kernel k("errors");
  const Expr given = k.scalar("x", f32);
  k.grid(1);
  EXPECT_EQ(known_value(derivative([&](const Expr& x) { return x + given; }, given)), 1);
  EXPECT_EQ(known_value(given), std::nullopt);
  const std::string error = error_of([&] {
    derivative(
        [](const Expr& x) {
          Var y = 0.0;
          when(x > 0, [&] { y = x; });
          return Expr(y);
        },
        given);
  });
  EXPECT_TRUE(contains(error, "derivatives_test.cpp:") && contains(error, "a branch changes")) << error;
}

}  // namespace
}  // namespace tl::test
