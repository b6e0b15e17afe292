// attention against a two-pass softmax in float64.
#include <tl/kernels.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/dsl/devices.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::AttentionConfig;
using kernels::Causal;

struct Problem {
  Problem(const AttentionConfig& config, int64_t batch, int64_t queries, int64_t keys, int64_t heads)
      : causal(config.causal),
        scale(config.scale.value_or(1 / std::sqrt(config.head_dim))),
        q(HostTensor::random(config.dtype, {batch, queries, heads, config.head_dim}, 1)),
        k(HostTensor::random(config.dtype, {batch, keys, heads, config.head_dim}, 2)),
        v(HostTensor::random(config.dtype, {batch, keys, heads, config.head_dim}, 3)),
        o(config.dtype, {batch, queries, heads, config.head_dim}),
        lse(f32, {batch, heads, queries}) {}

  // Compares every `step`-th query.
  void expect_right(int64_t step = 1) const {
    SCOPED_TRACE(q.describe() + " on " + k.describe() + ", causal " +
                 std::to_string(static_cast<int>(causal)));
    const int64_t rows = ceildiv(q.shape()[1], step);
    const HostTensor want_o(f32, {q.shape()[0], rows, q.shape()[2], q.shape()[3]});
    const HostTensor want_lse(f32, {q.shape()[0], q.shape()[2], rows});
    const int64_t heads = q.shape()[2];
    on_all_cores(q.shape()[0] * heads,
                 [&](int64_t at) { solve_head(at / heads, at % heads, step, want_o, want_lse); });
    EXPECT_TRUE(agrees(o.slice(1, 0, rows, step), want_o));
    EXPECT_TRUE(agrees(lse.slice(2, 0, rows, step), want_lse, 1e-4));
  }

  void solve_head(int64_t b, int64_t h, int64_t step, const TensorView& want_o,
                  const TensorView& want_lse) const {
    const auto head = [&](const TensorView& tensor) { return tensor.slice(0, b, 1).slice(2, h, 1); };
    const std::vector<double> queries = head(q).values();
    const std::vector<double> keys = head(k).values();
    const std::vector<double> values = head(v).values();
    const int64_t dim = q.shape()[3];
    const int64_t length = k.shape()[1];
    const int64_t offset = causal == Causal::bottom_right ? length - q.shape()[1] : 0;
    for (int64_t i = 0; i < q.shape()[1]; i += step) {
      const int64_t visible =
          causal == Causal::none ? length : std::clamp<int64_t>(i + offset + 1, 0, length);
      std::vector<double> scores(visible);
      for (int64_t j = 0; j < visible; ++j)
        scores[j] = scale * std::inner_product(&keys[j * dim], &keys[j * dim] + dim, &queries[i * dim], 0.0);
      const double top = scores.empty() ? 0 : std::ranges::max(scores);
      double sum = 0;
      for (const double score : scores) sum += std::exp(score - top);
      std::vector<double> row(dim);
      for (int64_t j = 0; j < visible; ++j) {
        const double weight = std::exp(scores[j] - top) / sum;
        for (int64_t d = 0; d < dim; ++d) row[d] += weight * values[(j * dim) + d];
      }
      head(want_o).slice(1, i / step, 1).assign(row);
      want_lse.set({b, h, i / step}, top + std::log(sum));
    }
  }

  Causal causal;
  double scale;
  HostTensor q, k, v, o, lse;
};

class Attention : public OnDevice {
 protected:
  // Each shape is batch, queries, keys, heads.
  static void expect_right(const AttentionConfig& config, const std::vector<std::array<int64_t, 4>>& shapes) {
    const CompiledProgram attention = compile(kernels::attention(config));
    for (const auto [batch, queries, keys, heads] : shapes) {
      const Problem p(config, batch, queries, keys, heads);
      attention.run({p.q, p.k, p.v, p.o, p.lse});
      p.expect_right(queries > 1000 ? 251 : 1);
    }
  }
};
TL_ON_EVERY_DEVICE(Attention);

TEST_P(Attention, MasksAndLengths) {
  for (const Causal causal : {Causal::none, Causal::top_left, Causal::bottom_right}) {
    expect_right(
        {.head_dim = 64, .causal = causal},
        {{2, 16, 8, 2}, {1, 1, 1, 1}, {1, 130, 390, 1}, {1, 300, 129, 1}, {1, 5, 0, 2}, {1, 0, 5, 2}});
  }
}

TEST_P(Attention, HeadDimensionsAndTypes) {
  expect_right({.head_dim = 128}, {{1, 140, 300, 2}});
  expect_right({.dtype = bf16, .head_dim = 128, .causal = Causal::bottom_right}, {{1, 260, 260, 1}});
  expect_right({.head_dim = 256, .causal = Causal::top_left}, {{1, 150, 150, 1}});
}

TEST_P(Attention, ManyTiles) {
  for (const Causal causal : {Causal::none, Causal::top_left}) {
    if (on_gpu())
      expect_right({.causal = causal}, {{4, 4096, 4096, 16}});
    else
      expect_right({.head_dim = 64, .causal = causal}, {{2, 256, 256, 3}});
  }
}

TEST_P(Attention, ScalesOfAnySign) {
  const AttentionConfig config{.head_dim = 64, .causal = Causal::top_left, .any_scale = true};
  const CompiledProgram attention = compile(kernels::attention(config));
  Problem p(config, 1, 140, 140, 1);
  for (const double scale : {-0.5, 0.0, 1e-8, 1.23}) {
    p.scale = scale;
    attention.run({p.q, p.k, p.v, p.o, p.lse, {"scale", scale}});
    p.expect_right();
  }
  expect_right({.head_dim = 64, .scale = -0.25}, {{1, 9, 20, 1}});
}

TEST_P(Attention, ThePositiveFormRefusesOtherScales) {
  const AttentionConfig config{.head_dim = 64, .scale = 1e-8};
  const CompiledProgram attention = compile(kernels::attention(config));
  const Problem p(config, 1, 9, 20, 1);
  attention.run({p.q, p.k, p.v, p.o, p.lse});
  p.expect_right();
  for (const double scale : {-0.5, 0.0})
    EXPECT_TRUE(contains(error_of([&] { attention.run({p.q, p.k, p.v, p.o, p.lse, {"scale", scale}}); }),
                         "any_scale"));
}

TEST_P(Attention, ExtremeScores) {
  const AttentionConfig config{.head_dim = 64};
  const CompiledProgram attention = compile(kernels::attention(config));
  // From scores of -80,000 to nearly the largest that f16 inputs can make, of both signs.
  for (const double size : {-100.0, -3001.0, 9000.0, -30000.0, 30000.0}) {
    const Problem p(config, 1, 3, 300, 1);
    p.q.fill(size);
    p.k.fill(std::abs(size));
    p.k.slice(1, 200, 1).fill(std::abs(size) * (size < 0 ? 0.9 : 1.1));
    attention.run({p.q, p.k, p.v, p.o, p.lse});
    p.expect_right();
  }
}

TEST_P(Attention, IgnoresMemoryBeyondTheKeys) {
  const AttentionConfig config{.head_dim = 64};
  const Problem p(config, 2, 7, 70, 1);
  const HostTensor keys(f16, {2, 128, 1, 64});
  const HostTensor values(f16, {2, 128, 1, 64});
  keys.slice(1, 0, 70).assign(p.k.values());
  values.slice(1, 0, 70).assign(p.v.values());
  compile(kernels::attention(config)).run({p.q, keys.slice(1, 0, 70), values.slice(1, 0, 70), p.o, p.lse});
  p.expect_right();
}

TEST_P(Attention, MoreThan65535Heads) {
  if (!on_gpu()) GTEST_SKIP() << "too slow on a CPU";
  expect_right({.head_dim = 64}, {{1, 1, 2, 70'000}, {70'000, 1, 2, 1}});
}

TEST_P(Attention, MergesInBaseE) {
  const AttentionConfig config{.head_dim = 64};
  const CompiledProgram attention = compile(kernels::attention(config));
  const Problem three(config, 1, 1, 3, 1);
  const Problem one(config, 1, 1, 1, 1);
  three.v.fill(0);
  one.v.fill(1);
  std::vector<HostTensor> states;
  for (const Problem* p : {&three, &one}) {
    p->q.fill(0);
    attention.run({p->q, p->k, p->v, p->o, p->lse});
    states.push_back(HostTensor(f16, {1, 1, 64}, p->o.values()));
    states.push_back(HostTensor(f32, {1, 1}, p->lse.values()));
  }
  const HostTensor v(f16, {1, 1, 64});
  const HostTensor s(f32, {1, 1});
  compile(kernels::merge_state(kernels::LogBase::e, {.head_dim = 64}))
      .run({states[0], states[1], states[2], states[3], v, s});
  EXPECT_EQ(v.values(), std::vector<double>(64, 0.25));
  EXPECT_NEAR(s.get({0, 0}), std::log(4), 1e-5);
}

}  // namespace
}  // namespace tl::test
