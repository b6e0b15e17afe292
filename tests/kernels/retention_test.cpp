// Both forms of retention with a mask against the formula in float64.
#include <tl/kernels.h>

#include <cmath>
#include <numeric>

#include "tests/kernels/calls.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::RetentionConfig;
using Form = Program (*)(const RetentionConfig&);

struct Problem {
  Problem(const RetentionConfig& config, int64_t batch, int64_t length, int64_t heads)
      : config(config),
        q(HostTensor::random(config.dtype, {batch, length, heads, config.key_dim}, 1)),
        k(HostTensor::random(config.dtype, {batch, length, heads, config.key_dim}, 2)),
        v(HostTensor::random(config.dtype, {batch, length, heads, config.value_dim}, 3)),
        mask(config.dtype, {heads, length, length}) {
    on_all_cores(heads, [&](int64_t h) { mask.slice(0, h, 1).fill_random(4 + h); });
  }

  // Every `step`-th row of the result.
  [[nodiscard]] HostTensor solve(int64_t step) const {
    const int64_t length = q.shape()[1];
    HostTensor o(f32, {q.shape()[0], ceildiv(length, step), q.shape()[2], config.value_dim});
    for (int64_t b = 0; b < q.shape()[0]; ++b) {
      on_all_cores(q.shape()[2], [&](int64_t h) {
        const auto head = [&](const TensorView& tensor) { return tensor.slice(0, b, 1).slice(2, h, 1); };
        const std::vector<double> keys = head(k).values();
        const std::vector<double> values = head(v).values();
        for (int64_t i = 0; i < length; i += step) {
          head(o)
              .slice(1, i / step, 1)
              .assign(solve_row(head(q).slice(1, i, 1).values(), keys, values,
                                mask.slice(0, h, 1).slice(1, i, 1).values()));
        }
      });
    }
    return o;
  }

  [[nodiscard]] std::vector<double> solve_row(const std::vector<double>& query,
                                              const std::vector<double>& keys,
                                              const std::vector<double>& values,
                                              const std::vector<double>& factors) const {
    std::vector<double> row(config.value_dim);
    double sum = 0;
    for (size_t j = 0; j < factors.size(); ++j) {
      const double score =
          factors[j] * std::inner_product(query.begin(), query.end(), &keys[j * query.size()], 0.0);
      sum += std::abs(score);
      for (size_t d = 0; d < row.size(); ++d) row[d] += score * values[(j * row.size()) + d];
    }
    for (double& element : row) element /= std::max(sum, 1.0);
    return row;
  }

  RetentionConfig config;
  HostTensor q, k, v, mask;
};

class Retention : public Calling {
 protected:
  static void expect_right(const Problem& p, const std::vector<Form>& forms = {
                                                 kernels::retention, kernels::retention_scheduled}) {
    const int64_t length = p.q.shape()[1];
    const int64_t step = length > 1000 ? 251 : 1;
    const HostTensor want = p.solve(step);
    for (const Form form : forms) {
      const HostTensor o(p.v);
      o.poison();
      const CompiledProgram program = compile(form(p.config));
      program.run({p.q, p.k, p.v, p.mask, o});
      EXPECT_TRUE(agrees(o.slice(1, 0, ceildiv(length, step), step), want))
          << program.signature().name << ' ' << o.describe();
    }
  }

  static constexpr int64_t kSmall = 64;
  static RetentionConfig small(DType dtype = f16) {
    return {.dtype = dtype, .key_dim = kSmall, .value_dim = kSmall};
  }
};
TL_ON_EVERY_DEVICE(Retention);

TEST_P(Retention, FullDimensions) {
  expect_right(on_gpu() ? Problem({}, 1, 4096, 32) : Problem({}, 1, 200, 1));
}

TEST_P(Retention, LengthsAndTypes) {
  expect_right({small(), 2, 136, 2});
  expect_right({small(), 1, 67, 1});
  expect_right({small(), 1, 1, 1});
  expect_right({small(bf16), 1, 128, 1});
}

// Every output is near 0.857, so this finds less than the test above.
TEST_P(Retention, ReferenceCaseInOneCall) {
  const Problem p = on_gpu() ? Problem({}, 1, 4096, 32) : Problem({}, 1, 70, 1);
  for (const HostTensor* tensor : {&p.q, &p.k, &p.v, &p.mask})
    on_all_cores(tensor->shape()[1], [&](int64_t i) { transform(tensor->slice(1, i, 1), 1, -1); });
  const HostTensor o(p.v);
  kernels::retention(in(p.q), in(p.k), in(p.v), in(p.mask), out(o), here());
  fetch();
  const int64_t step = on_gpu() ? 251 : 1;
  EXPECT_TRUE(close(o.slice(1, 0, ceildiv(o.shape()[1], step), step), p.solve(step), 1e-2, 1e-2));
}

TEST_P(Retention, AnyDimensions) {
  expect_right({{.key_dim = 1, .value_dim = 3}, 1, 5, 2});
  expect_right({{.key_dim = 20, .value_dim = 37}, 1, 67, 1});
  expect_right({{.dtype = bf16, .key_dim = 80, .value_dim = 200}, 1, 72, 1});
  expect_right({{.key_dim = 512, .value_dim = 448}, 1, 72, 1}, {kernels::retention});
  expect_right({{.key_dim = 530, .value_dim = 1000}, 1, 72, 2}, {kernels::retention});
}

TEST(RetentionErrors, NameTheArgument) {
  const Problem p({.key_dim = 8, .value_dim = 16}, 1, 5, 2);
  const HostTensor o(p.v);
  EXPECT_TRUE(contains(error_of([&] { kernels::retention(p.q, p.k, p.mask, p.mask, o, kOnRef); }), "'v'"));
  EXPECT_TRUE(contains(error_of([&] { kernels::retention(p.q, p.k, p.v, p.mask.slice(2, 0, 4), o, kOnRef); }),
                       "'mask'"));
}

TEST_P(Retention, SumsBelowOneAndZeroRows) {
  const Problem p(small(), 1, 136, 1);
  transform(p.mask.slice(1, 0, 64), 1.0 / 2048, 0);
  p.mask.slice(1, 70, 3).fill(0);
  expect_right(p);
}

TEST_P(Retention, SumsBeyondF16) {
  const Problem p({}, 1, 320, 1);
  for (const HostTensor* tensor : {&p.q, &p.k, &p.mask}) transform(*tensor, 1, -1);
  expect_right(p);
}

TEST_P(Retention, ScoresBeyondF16) {
  const Problem p(small(), 1, 200, 1);
  transform(p.q, 50, 0);
  transform(p.mask.slice(1, 20, 90).slice(2, 130, 30), 5000, 0);
  transform(p.mask.slice(1, 150, 9).slice(2, 0, 9), 5000, 0);
  expect_right(p, {kernels::retention});
}

}  // namespace
}  // namespace tl::test
