// The norms and their gradients against their formulas in float64.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <valarray>

#include "tests/kernels/calls.h"

namespace tl::test {
namespace {

using Shape = std::vector<int64_t>;
using Numbers = std::vector<double>;

// The row that an element belongs to, and its place in gamma and beta.
struct Role {
  int64_t row;
  int64_t weight;
};

struct Problem {
  Problem(DType dtype, const Shape& shape, DType weight_dtype, const Shape& weight_shape)
      : x(HostTensor::random(dtype, shape, 1)),
        gamma(HostTensor::random(weight_dtype, weight_shape, 2)),
        beta(HostTensor::random(weight_dtype, weight_shape, 3)),
        y(dtype, shape) {}

  [[nodiscard]] HostTensor solve(double eps, const std::function<Role(int64_t)>& role_of) const {
    struct Row {
      double count = 0, sum = 0, squares = 0;
    };
    std::vector<double> values = x.values();
    std::vector<Role> roles;
    std::vector<Row> rows;
    for (const double value : values) {
      const int64_t row = roles.emplace_back(role_of(std::ssize(roles))).row;
      if (row >= std::ssize(rows)) rows.resize(row + 1);
      rows[row].count += 1;
      rows[row].sum += value;
    }
    for (size_t at = 0; at < values.size(); ++at) {
      Row& row = rows[roles[at].row];
      values[at] -= row.sum / row.count;
      row.squares += values[at] * values[at];
    }
    const std::vector<double> scales = gamma.values();
    const std::vector<double> offsets = beta.values();
    for (size_t at = 0; at < values.size(); ++at) {
      const auto [row, weight] = roles[at];
      values[at] = (values[at] / std::sqrt((rows[row].squares / rows[row].count) + eps) * scales[weight]) +
                   offsets[weight];
    }
    return {f32, {x.shape().begin(), x.shape().end()}, values};
  }

  [[nodiscard]] HostTensor layer_norm(const std::vector<int>& axes, double eps = 1e-5) const {
    return solve(eps, [&](int64_t position) {
      Role role = {0, 0};
      int64_t stride = x.elements();
      for (int axis = 0; axis < x.rank(); ++axis) {
        const int64_t extent = x.shape()[axis];
        stride /= extent;
        int64_t& index = std::ranges::count(axes, axis) > 0 ? role.weight : role.row;
        index = (index * extent) + (position / stride % extent);
      }
      return role;
    });
  }

  [[nodiscard]] HostTensor group_norm(int64_t groups, double eps = 1e-5) const {
    return solve(eps, [&](int64_t position) {
      const int64_t channels = x.shape()[1];
      const int64_t plane = position / (x.elements() / x.shape()[0] / channels);
      return Role{plane / (channels / groups), plane % channels};
    });
  }

  HostTensor x, gamma, beta, y;
};

// Of a norm over the rows of a matrix. `y` is without beta.
struct Gradients {
  Gradients(const Problem& p, const HostTensor& d_y, bool has_mean, bool adds_d_y = false,
            double eps = 1e-5) {
    using Row = std::valarray<double>;
    const auto row_of = [](const TensorView& tensor) {
      return Row(tensor.values().data(), tensor.elements());
    };
    const Row gamma = row_of(p.gamma);
    const auto mean = [&](const Row& row) { return row.sum() / static_cast<double>(gamma.size()); };
    Numbers ys;
    Numbers d_xs;
    Row d_gammas(gamma.size());
    Row d_betas(gamma.size());
    for (int64_t index = 0; index < p.x.shape()[0]; ++index) {
      Row x = row_of(p.x.slice(0, index, 1));
      const Row given = row_of(d_y.slice(0, index, 1));
      if (has_mean) x -= mean(x);
      const double deviation = std::sqrt(mean(x * x) + eps);
      x /= deviation;
      const Row g = given * gamma;
      Row slope = (g - (has_mean ? mean(g) : 0) - x * mean(g * x)) / deviation;
      if (adds_d_y) slope += given;
      std::ranges::copy(slope, std::back_inserter(d_xs));
      std::ranges::copy(Row(x * gamma), std::back_inserter(ys));
      d_gammas += given * x;
      d_betas += given;
    }
    const Shape shape(p.x.shape().begin(), p.x.shape().end());
    y = {f32, shape, ys};
    d_x = {f32, shape, d_xs};
    d_gamma = {f32, {shape[1]}, {begin(d_gammas), end(d_gammas)}};
    d_beta = {f32, {shape[1]}, {begin(d_betas), end(d_betas)}};
  }

  HostTensor y, d_x, d_gamma, d_beta;
};

class Norm : public Calling {
 protected:
  HostTensor run_layer_norm(const Problem& p, const kernels::LayerNormOptions& options = {}) {
    kernels::layer_norm(in(p.x), in(p.gamma), in(p.beta), out(p.y), options, here());
    fetch();
    return p.y;
  }
  HostTensor run_group_norm(const Problem& p, const kernels::GroupNormOptions& options) {
    kernels::group_norm(in(p.x), in(p.gamma), in(p.beta), out(p.y), options, here());
    fetch();
    return p.y;
  }

  void expect_rows(DType dtype, int64_t rows, int64_t length) {
    const Problem p(dtype, {rows, length}, dtype, {length});
    EXPECT_TRUE(agrees(run_layer_norm(p), p.layer_norm({1}))) << p.x.describe();
  }
  void expect_groups(DType dtype, const Shape& shape, int64_t groups) {
    const Problem p(dtype, shape, dtype, {shape[1]});
    EXPECT_TRUE(agrees(run_group_norm(p, {.groups = groups}), p.group_norm(groups))) << p.x.describe();
  }
};
TL_ON_EVERY_DEVICE(Norm);

TEST_P(Norm, ReferenceCases) {
  for (const Problem& p : {Problem(f16, {2, 128, 64}, f16, {64}), Problem(f32, {128, 30}, f32, {30})}) {
    const HostTensor want = p.layer_norm({p.x.rank() - 1});
    EXPECT_TRUE(agrees(run_layer_norm(p), want));
    EXPECT_TRUE(close(p.y, want, 1e-2, 1e-2));
  }
}

TEST_P(Norm, RowsOfAnyLength) {
  for (const int64_t length : {1, 2, 255, 768, 1025, 4096, 5120, 16384, 20'001, 70'000})
    expect_rows(f16, 3, length);
  expect_rows(f16, 0, 64);
  expect_rows(bf16, 70'000, 3);
  expect_rows(f32, on_gpu() ? 3 : 1, on_gpu() ? 20'000'003 : 2'200'000);
}

TEST_P(Norm, FullSize) {
  if (!on_gpu()) GTEST_SKIP() << "too large for the CPU";
  expect_rows(f16, 8192, 4096);
  expect_groups(f16, {8, 320, 64, 64}, 32);
  expect_groups(bf16, {1, 128, 512, 512}, 32);
}

TEST_P(Norm, GroupsOfAnyShape) {
  expect_groups(f16, {5, 256}, 4);
  expect_groups(f32, {5, 60}, 3);
  expect_groups(f16, {2, 6, 7, 7}, 2);
  expect_groups(bf16, {1, 20, 64, 64}, 2);
  expect_groups(f16, {2, 4, 3, 5, 8}, 4);
  expect_groups(f16, {1, 3, 100'000}, 1);
  expect_groups(f16, {0, 4, 8}, 2);
  expect_groups(f16, {2, 4, 0}, 2);
}

TEST_P(Norm, LayerNormInCombinations) {
  for (uint64_t seed = 0; seed < seeded_count(12); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    Shape shape(draw.between(1, 4));
    Shape weight_shape;
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      shape[axis] = draw.among({1, 3, 8, 13, 16});
      if (draw.flag() && (axis + 1 < std::ssize(shape) || !axes.empty())) continue;
      axes.push_back(axis);
      weight_shape.push_back(shape[axis]);
    }
    const DType dtype = draw.among({f16, bf16, f32});
    const Problem p(dtype, shape, draw.among({dtype, f32}), weight_shape);
    const double eps = draw.among({1e-5, 0.3});
    const bool trailing = axes.front() + axes.size() == shape.size();
    EXPECT_TRUE(agrees(run_layer_norm(p, {eps, trailing && draw.flag() ? std::vector<int>() : axes}),
                       p.layer_norm(axes, eps)));
  }
}

// Any tile is right for any shape, and sizes that are not fixed may change from launch to launch.
TEST_P(Norm, GroupNormInCombinations) {
  for (uint64_t seed = 0; seed < seeded_count(12); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const DType dtype = draw.among({f16, bf16, f32});
    const DType weight_dtype = draw.among({dtype, f32});
    const int64_t groups = draw.between(1, 4);
    Shape shape(draw.between(2, 4), 1);
    shape[1] = groups * draw.among({1, 3, 8, 20});
    const kernels::NormTile tile = {draw.among({1, 2}),      draw.among({1, 4, 12}),
                                    draw.among({8, 32, 72}), 64,
                                    draw.among({1, 2, 3}),   draw.flag()};
    const CompiledProgram program = compile(kernels::group_norm({dtype, weight_dtype, shape, groups, tile}));
    for (int launch = 0; launch < 2; ++launch) {
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if (axis != 1) shape[axis] = draw.among({1, 3, axis == 0 ? 2 : 40});
      const Problem p(dtype, shape, weight_dtype, {shape[1]});
      program.run({p.x, p.gamma, p.beta, p.y, {"eps", 0.01}});
      EXPECT_TRUE(agrees(p.y, p.group_norm(groups, 0.01))) << p.x.describe();
    }
  }
}

TEST_P(Norm, AConstantRowGivesBeta) {
  for (const int64_t length : {30, 20'001, 70'000}) {
    const Problem p(f32, {1, length}, f32, {length});
    p.x.fill(12345.678);
    EXPECT_EQ(run_layer_norm(p).values(), p.beta.values());
  }
}

TEST_P(Norm, AnOffsetOrAnOutlierCostsNoAccuracy) {
  for (const int64_t length : {30, 20'001, 70'000}) {
    const Problem p(f32, {2, length}, f32, {length});
    transform(p.x.slice(0, 0, 1), 1, 1000);
    p.x.set({1, 0}, 1e6);
    EXPECT_TRUE(agrees(run_layer_norm(p), p.layer_norm({1}), 2e-4));
  }
}

// The first centre is the median of the first, middle and last elements.
TEST_P(Norm, AMisleadingSampleCostsNoAccuracy) {
  for (const int64_t length : {300, 8000, 70'000}) {
    const Problem p(f32, {3, length}, f32, {length});
    for (const int64_t column : {int64_t{0}, length - 1}) p.x.set({1, column}, 3e4);
    EXPECT_TRUE(agrees(run_layer_norm(p), p.layer_norm({1}), 2e-6)) << length;
  }
}

TEST_P(Norm, ANanStaysInItsRow) {
  for (const int64_t length : {300, 20'000}) {
    const Problem p(f32, {3, length}, f32, {length});
    const HostTensor want = p.layer_norm({1});
    p.x.set({0, 7}, std::bit_cast<double>(int64_t{-1}));
    const HostTensor y = run_layer_norm(p);
    EXPECT_TRUE(
        std::ranges::all_of(y.slice(0, 0, 1).values(), [](double value) { return std::isnan(value); }));
    EXPECT_TRUE(agrees(y.slice(0, 1, 2), want.slice(0, 1, 2)));
  }
}

TEST_P(Norm, RmsNormAndResiduals) {
  for (const int64_t length : {7, 768, 20'000, 140'000}) {
    Problem p(bf16, {3, length}, f32, {length});
    const HostTensor residual = HostTensor::random(bf16, {3, length}, 4);
    const HostTensor h(bf16, {3, length});
    kernels::rms_norm(in(p.x), in(p.gamma), out(p.y), {}, here());
    fetch();
    EXPECT_TRUE(agrees(p.y, Gradients(p, p.x, false).y)) << length;

    Numbers sums = p.x.values();
    std::ranges::transform(sums, residual.values(), sums.begin(), std::plus());
    const HostTensor x = std::exchange(p.x, HostTensor(bf16, {3, length}, sums));
    kernels::rms_norm(in(x), in(p.gamma), out(p.y), {.residual = in(residual), .h = out(h)}, here());
    fetch();
    EXPECT_EQ(h.values(), p.x.values());
    EXPECT_TRUE(agrees(p.y, Gradients(p, p.x, false).y)) << length;
    kernels::layer_norm(in(x), in(p.gamma), in(p.beta), out(p.y), {.residual = in(residual), .h = out(h)},
                        here());
    fetch();
    EXPECT_TRUE(agrees(p.y, p.layer_norm({1}))) << length;
  }
}

TEST_P(Norm, Gradients) {
  for (const Shape& shape : {Shape{0, 8}, Shape{5, 1}, Shape{37, 30}, Shape{on_gpu() ? 9000 : 300, 768},
                             Shape{5, 5120}, Shape{3, 20'001}, Shape{2, 140'000}}) {
    for (const bool has_mean : {true, false}) {
      const DType dtype = has_mean ? f32 : f16;
      const Problem p(dtype, shape, f32, {shape[1]});
      if (has_mean) transform(p.x, 1, 20);
      // A misleading sample.
      if (shape[0] > 1)
        for (const int64_t column : {int64_t{0}, shape[1] - 1}) p.x.set({1, column}, 300);
      const HostTensor d_y = HostTensor::random(dtype, shape, 5);
      const HostTensor d_x(dtype, shape);
      const HostTensor d_gamma(f32, {shape[1]});
      const HostTensor d_beta(f32, {shape[1]});
      const Gradients want(p, d_y, has_mean, /*adds_d_y=*/!has_mean);
      if (has_mean)
        kernels::layer_norm_backward(in(p.x), in(p.gamma), in(d_y), out(d_x), out(d_gamma), out(d_beta), {},
                                     here());
      else
        kernels::rms_norm_backward(in(p.x), in(p.gamma), in(d_y), out(d_x), out(d_gamma), {.d_h = in(d_y)},
                                   here());
      fetch();
      EXPECT_TRUE(agrees(d_x, want.d_x)) << p.x.describe();
      EXPECT_TRUE(agrees(d_gamma, want.d_gamma)) << p.x.describe();
      if (has_mean) EXPECT_TRUE(agrees(d_beta, want.d_beta)) << p.x.describe();
    }
  }
}

// The tile's other rows have no variance.
TEST_P(Norm, GradientsWithoutEpsOverTheFirstAxis) {
  const Problem p(f32, {3, 40}, f32, {40});
  const HostTensor d_y = HostTensor::random(f32, {3, 40}, 5);
  const HostTensor d_x(f32, {40, 3});
  const HostTensor d_gamma(f32, {40});
  kernels::rms_norm_backward(in(p.x).transposed(0, 1), in(p.gamma), in(d_y).transposed(0, 1), out(d_x),
                             out(d_gamma), {.eps = 0, .axes = {0}}, here());
  fetch();
  const Gradients want(p, d_y, false, false, 0);
  EXPECT_TRUE(agrees(d_x.transposed(0, 1), want.d_x));
  EXPECT_TRUE(agrees(d_gamma, want.d_gamma));
}

TEST_P(Norm, ChannelsLast) {
  const Problem p(f16, {2, 8, 5, 6}, f16, {8});
  const HostTensor x(p.x.transposed(1, 3));
  const HostTensor y(f16, {2, 6, 5, 8});
  kernels::group_norm(in(x).transposed(1, 3), in(p.gamma), in(p.beta), out(y).transposed(1, 3), {.groups = 2},
                      here());
  fetch();
  EXPECT_TRUE(agrees(y.transposed(1, 3), p.group_norm(2)));
}

TEST_P(Norm, ByName) {
  const Problem p(f32, {3, 6, 10}, f32, {6});
  const std::map<std::string, Parameters::Input> inputs = {{"x", {f32, {3, 6, 10}}}, {"gamma", {f32, {6}}}};
  compile(shipped("layer_norm", Parameters({{"axis1", "true"}, {"axis2", "false"}}, inputs)))
      .run({p.x, p.gamma, p.beta, p.y});
  EXPECT_TRUE(agrees(p.y, p.layer_norm({1})));
  compile(shipped("group_norm", Parameters({{"groups", "3"}}, inputs))).run({p.x, p.gamma, p.beta, p.y});
  EXPECT_TRUE(agrees(p.y, p.group_norm(3)));
}

TEST(NormErrors, NameTheArgument) {
  const Problem p(f16, {3, 6, 10}, f16, {6});
  const HostTensor wide(f16, {10});
  const auto layer = [&](const TensorView& gamma, const TensorView& beta,
                         const kernels::LayerNormOptions& options) {
    return error_of([&] { kernels::layer_norm(p.x, gamma, beta, p.y, options, kOnRef); });
  };
  EXPECT_TRUE(contains(layer(p.gamma, p.beta, {}), "'gamma'"));
  EXPECT_TRUE(contains(layer(wide, p.beta, {}), "'beta'"));
  EXPECT_TRUE(contains(layer(HostTensor(f16, {1, 3, 6, 10}), p.beta, {}), "gamma is f16[1, 3, 6, 10]"));
  EXPECT_TRUE(contains(layer(HostTensor(i32, {10}), wide, {}), "gamma"));
  EXPECT_TRUE(contains(layer(wide, wide, {.eps = -1}), "eps"));
  for (const std::vector<int>& axes : {std::vector{3}, {-4}, {1, 1}, {2, 1}})
    EXPECT_TRUE(contains(layer(wide, wide, {.axes = axes}), "axes is"));
  const auto group = [&](const TensorView& x, const TensorView& gamma, int64_t groups) {
    return error_of([&] { kernels::group_norm(x, gamma, p.beta, p.y, {.groups = groups}, kOnRef); });
  };
  EXPECT_TRUE(contains(group(p.x, p.gamma, 4), "groups is 4"));
  EXPECT_TRUE(contains(group(p.x, p.gamma, 0), "groups must be positive"));
  EXPECT_TRUE(contains(group(p.x, wide, 2), "'gamma'"));
  EXPECT_TRUE(contains(group(wide, p.gamma, 2), "x must have"));
}

}  // namespace
}  // namespace tl::test
