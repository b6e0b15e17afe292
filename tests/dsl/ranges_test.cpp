// Fast arithmetic is right over the whole range of floats, on every device.
#include <tl/dsl.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Numbers = std::vector<double>;
using Formula = std::function<Expr(const Expr&, const Expr&)>;

class Ranges : public OnDevice {
 protected:
  static Numbers apply(const Formula& formula, const Numbers& x, const Numbers& y,
                       const GridOptions& options = {}) {
    Kernel k("formula");
    const Expr N = k.dims("N");
    auto X = k.input("x", f32, {N});
    auto Y = k.input("y", f32, {N});
    auto Z = k.output("z", f32, {N});
    const Expr g = k.grid(ceildiv(N, 512), options);
    for (const Expr i : parallel(512)) Z(g * 512 + i) = formula(X(g * 512 + i), Y(g * 512 + i));
    const HostTensor z(f32, {std::ssize(x)});
    compile(k.finish()).run({HostTensor(f32, {std::ssize(x)}, x), HostTensor(f32, {std::ssize(x)}, y), z});
    return z.values();
  }

  // In units of the last place. An infinity is one past the greatest number.
  static int64_t distance(double got, float want) {
    if (std::isnan(got) || std::isnan(want)) return std::isnan(got) == std::isnan(want) ? 0 : INT64_MAX;
    return std::abs(int64_t{std::bit_cast<uint32_t>(static_cast<float>(got))} -
                    std::bit_cast<uint32_t>(want));
  }
};
TL_ON_EVERY_DEVICE(Ranges);

TEST_P(Ranges, QuotientsOfAnyTwoFloats) {
  const Numbers special = {0,       -0.0,     1,        -3,        0.75, FLT_MAX, 0.75 * FLT_MAX,
                           FLT_MIN, 0x1p-149, infinity, -infinity, NAN};
  Numbers x;
  Numbers y;
  for (const double dividend : special) {
    x.insert(x.end(), special.size(), static_cast<float>(dividend));
    for (const double divisor : special) y.push_back(static_cast<float>(divisor));
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same numbers in every run.
  while (x.size() < (on_gpu() ? 4'000'000 : 100'000))
    for (Numbers* side : {&x, &y}) side->push_back(std::bit_cast<float>(static_cast<uint32_t>(random())));
  const Numbers z = apply([](const Expr& a, const Expr& b) { return a / b; }, x, y);
  for (size_t index = 0; index < z.size(); ++index) {
    ASSERT_LE(distance(z[index], static_cast<float>(x[index]) / static_cast<float>(y[index])), 1)
        << x[index] << " / " << y[index] << " gives " << z[index];
  }
}

TEST_P(Ranges, AQuotientByOnePlusAHugeExponential) {
  const Numbers x = {87, 87.5, 88, 88.5};
  for (const double z : apply([](const Expr& a, const Expr&) { return exp(a) / (1 + exp(a)); }, x, x))
    EXPECT_NEAR(z, 1, 1e-6);
  const Numbers z = apply([](const Expr& a, const Expr& b) { return b / (1 + exp2(a)); }, {127, 127, 0, 128},
                          {0x1p100, infinity, FLT_MAX, 1});
  EXPECT_EQ(z, (Numbers{0x1p-27, infinity, FLT_MAX / 2, 0}));
}

TEST_P(Ranges, LargeTermsCancelInsideASigmoid) {
  const Numbers x = {3e8, 1e20, 0x1p126};
  const Numbers z = apply([](const Expr& a, const Expr& b) { return sigmoid(a * 2 + b); }, x,
                          {-6e8, -2 * double{1e20F}, -0x1p127});
  EXPECT_EQ(z, Numbers(3, 0.5));
}

TEST_P(Ranges, WithoutFusedMathAnExponentialMayBeSubnormal) {
  const Numbers z = apply([](const Expr& a, const Expr& b) { return exp2(a) * b; }, {-130}, {0x1p100},
                          {.fused_math = false});
  EXPECT_EQ(z, Numbers{0x1p-30});
}

// 1153 is 1152 in bf16, which lies halfway between two numbers of e5m2.
TEST_P(Ranges, EachCastOfAnIntegerRounds) {
  for (const DType integer : {i32, u32}) {
    const auto casts = [&](const Expr& x, const Expr&) {
      return cast(f32, cast(e5m2, cast(bf16, cast(integer, x))));
    };
    EXPECT_EQ(apply(casts, {1153}, {0}), Numbers{1024});
  }
}

TEST_P(Ranges, EqualProductsCancel) {
  const Numbers x = {1.1, 3e10, 7e-9};
  EXPECT_EQ(apply([](const Expr& a, const Expr& b) { return a * b - b * a; }, x, x), Numbers(3, 0));
}

enum class Maximum : uint8_t { of_products, scaled_later, from_an_earlier_launch };

Program sharp_softmax(Maximum form) {
  Kernel k("sharp_softmax");
  const Expr scale = k.scalar("scale", f32);
  auto X = k.input("x", f32, {16, 32});
  auto Tops = k.workspace("tops", f32, {16});
  auto Y = k.output("y", f32, {16, 32});
  const auto find_tops = [&] {
    auto x = alloc_fragment(f32, {16, 32});
    auto top = alloc_fragment(f32, {16});
    for (auto [i, j] : parallel(16, 32)) x(i, j) = form == Maximum::scaled_later ? X(i, j) : X(i, j) * scale;
    reduce_max(x, top, 1);
    return top;
  };
  k.grid(1);
  if (form == Maximum::from_an_earlier_launch) {
    copy(find_tops(), Tops);
    k.grid(1);
  }
  const Buffer top = form == Maximum::from_an_earlier_launch ? Tops : find_tops();
  auto weights = alloc_fragment(f32, {16, 32});
  auto sum = alloc_fragment(f32, {16});
  for (auto [i, j] : parallel(16, 32))
    weights(i, j) = exp(X(i, j) * scale - (form == Maximum::scaled_later ? top(i) * scale : top(i)));
  reduce_sum(weights, sum, 1);
  for (auto [i, j] : parallel(16, 32)) Y(i, j) = weights(i, j) / sum(i);
  return k.finish();
}

TEST_P(Ranges, AProductIsRoundedAlikeWhereverItStands) {
  const HostTensor x = HostTensor::random(f32, {16, 32}, 1);
  Numbers one_hot = x.values();
  for (auto row = one_hot.begin(); row != one_hot.end(); row += 32) {
    const double top = *std::max_element(row, row + 32);
    std::transform(row, row + 32, row, [&](double value) { return value == top ? 1 : 0; });
  }
  for (const Maximum form : {Maximum::of_products, Maximum::scaled_later, Maximum::from_an_earlier_launch}) {
    const HostTensor y(f32, {16, 32});
    compile(sharp_softmax(form)).run({x, y, {"scale", 3e9}});
    EXPECT_EQ(y.values(), one_hot) << static_cast<int>(form);
  }
}

TEST_P(Ranges, ARunningSumHasNoPartsThatOverflow) {
  struct Case {
    double left, right, factor, start, sum;
  };
  for (const Case& given : {Case{0x1p100, -0x1p100, 0x1p30, 0, 0}, Case{0x1p126, -0x1p126, 1, 0, 0},
                            Case{1, 0, infinity, 1, infinity}}) {
    Kernel k("running_sum");
    auto Y = k.output("y", f32, {64});
    const Expr steps = k.scalar("steps", i32, 8);
    k.grid(1);
    auto x = alloc_fragment(f32, {64, 64});
    auto sum = alloc_fragment(f32, {64});
    fill(sum, given.start);
    for ([[maybe_unused]] const Expr t : serial(steps)) {
      for (auto [i, j] : parallel(64, 64))
        x(i, j) = if_then_else(j == 0, given.left, if_then_else(j == 63, given.right, 0.0));
      for (const Expr i : parallel(64)) sum(i) *= given.factor;
      reduce_sum(x, sum, 1, {.clear = false});
    }
    copy(sum, Y);
    const HostTensor y(f32, {64});
    compile(k.finish()).run({y});
    EXPECT_EQ(y.values(), Numbers(64, given.sum)) << given.factor;
  }
}

}  // namespace
}  // namespace tl::test
