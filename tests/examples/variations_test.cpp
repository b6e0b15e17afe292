// The variations of attention and gemm in docs/examples, against their definitions in double precision.
#include <tl/registry.h>

#include <cmath>
#include <numbers>

#include "tests/dsl/devices.h"

tl::Program flash_attention(tl::Parameters& parameters);
tl::Program gemm_bias_gelu(tl::Parameters& parameters);
tl::Program sigmoid_attention(tl::Parameters& parameters);
tl::Program sink_attention(tl::Parameters& parameters);

namespace tl::test {
namespace {

constexpr int64_t kQueries = 130;
constexpr int64_t kKeys = 150;
constexpr int64_t kHeads = 2;
constexpr int64_t kDim = 128;

class Variations : public OnDevice {
 protected:
  // `weigh` turns one row of scaled scores of a head into weights.
  template <typename Weigh>
  [[nodiscard]] HostTensor attend(const Weigh& weigh) const {
    const std::vector<double> queries = q.values();
    const std::vector<double> keys = k.values();
    const std::vector<double> values = v.values();
    std::vector<double> out(queries.size());
    for (int64_t row = 0; row < kQueries * kHeads; ++row) {
      const auto at = [head = row % kHeads](int64_t j, int64_t d) {
        return (((j * kHeads) + head) * kDim) + d;
      };
      std::vector<double> weights(kKeys);
      for (int64_t j = 0; j < kKeys; ++j)
        for (int64_t d = 0; d < kDim; ++d)
          weights[j] += queries[(row * kDim) + d] * keys[at(j, d)] / std::sqrt(kDim);
      weigh(row % kHeads, weights);
      for (int64_t j = 0; j < kKeys; ++j)
        for (int64_t d = 0; d < kDim; ++d) out[(row * kDim) + d] += weights[j] * values[at(j, d)];
    }
    return {f32, {1, kQueries, kHeads, kDim}, out};
  }

  Parameters defaults;
  HostTensor q = HostTensor::random(f16, {1, kQueries, kHeads, kDim}, 1);
  HostTensor k = HostTensor::random(f16, {1, kKeys, kHeads, kDim}, 2);
  HostTensor v = HostTensor::random(f16, {1, kKeys, kHeads, kDim}, 3);
  HostTensor o{f16, {1, kQueries, kHeads, kDim}};
};
TL_ON_EVERY_DEVICE(Variations);

TEST_P(Variations, FlashAttention) {
  compile(flash_attention(defaults)).run({q, k, v, o});
  EXPECT_TRUE(agrees(o, attend([](int64_t, std::vector<double>& scores) {
                       double sum = 0;
                       for (const double score : scores) sum += std::exp(score);
                       for (double& score : scores) score = std::exp(score) / sum;
                     })));
}

TEST_P(Variations, SigmoidAttention) {
  compile(sigmoid_attention(defaults)).run({q, k, v, o});
  EXPECT_TRUE(agrees(o, attend([](int64_t, std::vector<double>& scores) {
                       for (double& score : scores) score = 1 / (1 + (kKeys * std::exp(-score)));
                     })));
}

TEST_P(Variations, SinkAttention) {
  // The first sink is soon overtaken, and the second takes most of each row's weight.
  const HostTensor sink(f32, {kHeads}, {1, 6});
  compile(sink_attention(defaults)).run({q, k, v, sink, o});
  EXPECT_TRUE(agrees(o, attend([&](int64_t head, std::vector<double>& scores) {
                       double sum = std::exp(sink.get({head}));
                       for (const double score : scores) sum += std::exp(score);
                       for (double& score : scores) score = std::exp(score) / sum;
                     })));
}

TEST_P(Variations, GemmBiasGelu) {
  constexpr int64_t kRows = 130;
  constexpr int64_t kColumns = 264;
  constexpr int64_t kDepth = 8;
  const HostTensor a = HostTensor::random(f16, {kRows, kDepth}, 1);
  const HostTensor b = HostTensor::random(f16, {kDepth, kColumns}, 2);
  const HostTensor bias = HostTensor::random(f16, {kColumns}, 3);
  const HostTensor c(f16, {kRows, kColumns});
  compile(gemm_bias_gelu(defaults)).run({a, b, bias, c});
  const HostTensor want(f32, {kRows, kColumns});
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kColumns; ++j) {
      double x = bias.get({j});
      for (int64_t n = 0; n < kDepth; ++n) x += a.get({i, n}) * b.get({n, j});
      want.set({i, j}, x * std::erfc(-x / std::numbers::sqrt2) / 2);
    }
  }
  EXPECT_TRUE(agrees(c, want));
}

}  // namespace
}  // namespace tl::test
