// The gradients of an AttentionProblem in float64. A score's derivative is taken by differences.
#include <numbers>
#include <numeric>

#include "tests/kernels/attention_problem.h"
#include "tests/kernels/sums.h"

namespace tl::test {

// Of one sequence, but for the bias and the sinks.
struct AttentionProblem::Gradients {
  std::vector<double> q, k, v, d_o;
  Sums d_q, d_k, d_v;
  Sums& d_bias;
  Sums& d_sinks;
};

void AttentionProblem::add_gradients(const kernels::AttentionBackwardConfig& config) {
  const auto add_like = [&](const std::string& name, DType dtype) -> const HostTensor& {
    const std::span<const int64_t> shape = tensors_.at(name).shape();
    return tensors_["d_" + name] = HostTensor(dtype, {shape.begin(), shape.end()});
  };
  tensors_.erase("probs");
  for (const char* name : {"q", "k", "v", "qkv"})
    if (tensors_.contains(name)) add_like(name, config.gradient_dtype);
  add_like("o", config_.dtype).fill_random(77);
  if (config_.arguments.cu_seqlens) rows("d_o", shape_.batch).poison();
  if (config.d_lse) add_like("lse", f32).fill_random(78);
  if (config.d_bias) add_like("bias", tensors_.at("bias").dtype());
  if (config.d_sinks) add_like("sinks", f32);
}

void AttentionProblem::differentiate(const Index& row, Gradients& sums) const {
  const auto [b, h, i, unused] = row;
  const int64_t depth = config_.head_dim;
  const int64_t width = config_.value_dim;
  const int64_t keys = sequences_[b].keys;
  const int64_t query = (i * shape_.heads) + h;
  const auto key_row = [&, key_head = h / (shape_.heads / shape_.key_heads)](int64_t j) {
    return (j * shape_.key_heads) + key_head;
  };
  const auto dot = [](const double* x, const double* y, int64_t count) {
    return std::inner_product(x, x + count, y, 0.0);
  };

  std::vector<double> products(keys);
  std::vector<double> weights(keys);
  double top = sink_of(h);
  for (int64_t j = 0; j < keys; ++j) {
    products[j] = dot(&sums.q[query * depth], &sums.k[key_row(j) * depth], depth);
    top = std::max(top, weights[j] = score(products[j], {b, h, i, j}));
  }
  if (top == -infinity) return;
  double total = std::exp(sink_of(h) - top);
  for (double& weight : weights) total += weight = std::exp(weight - top);

  const double gain = 1 / (1 - config_.options.dropout);
  std::vector<double> d_weights(keys);
  double delta = 0;
  if (const std::optional<TensorView> d_lse = find("d_lse")) {
    delta = config_.arguments.cu_seqlens ? -d_lse->get({h, sequences_[b].query_start + i})
                                         : -d_lse->get({b, h, i});
    if (config_.options.base == kernels::LogBase::two) delta *= std::numbers::log2e;
  }
  for (int64_t j = 0; j < keys; ++j) {
    weights[j] /= total;
    if (weights[j] == 0 || !is_kept({b, h, i, j})) continue;
    d_weights[j] = gain * dot(&sums.d_o[query * width], &sums.v[key_row(j) * width], width);
    delta += weights[j] * d_weights[j];
    for (int64_t d = 0; d < width; ++d)
      sums.d_v.add((key_row(j) * width) + d, weights[j] * gain * sums.d_o[(query * width) + d]);
  }

  const double of_sink = std::exp(sink_of(h) - top) / total;
  sums.d_sinks.add(h, -of_sink * delta, of_sink * gain * std::sqrt(width));

  const double scale = config_.options.scale.value_or(1 / std::sqrt(depth));
  const int64_t bias_rows = config_.arguments.bias_per_query ? shape_.queries : 1;
  const int64_t bias_row =
      ((((b % shape_.bias_batch) * shape_.bias_heads) + (h % shape_.bias_heads)) * bias_rows) +
      (i % bias_rows);
  for (int64_t j = 0; j < keys; ++j) {
    if (weights[j] == 0) continue;
    constexpr double kStep = 0x1p-10;
    const double slope =
        (score(products[j] + kStep, {b, h, i, j}) - score(products[j] - kStep, {b, h, i, j})) / (2 * kStep);
    const double d_score = weights[j] * (d_weights[j] - delta);
    const double size = weights[j] * (std::abs(d_weights[j]) + (gain * std::sqrt(width)));
    // The tests give a hook no softcap.
    sums.d_bias.add((bias_row * shape_.keys) + j, d_score * (score_hook_ ? slope / scale : 1), size);
    for (int64_t d = 0; d < depth; ++d) {
      const double q = sums.q[(query * depth) + d];
      const double k = sums.k[(key_row(j) * depth) + d];
      sums.d_q.add((query * depth) + d, d_score * slope * k, size * scale * k);
      sums.d_k.add((key_row(j) * depth) + d, d_score * slope * q, size * scale * q);
    }
  }
}

void AttentionProblem::expect_right_gradients() const {
  SCOPED_TRACE(describe());
  const double tolerance = config_.dtype == f32 ? 1e-4 : config_.dtype == f16 ? 0x1p-9 : 0x1p-6;
  const int64_t bias_rows = config_.arguments.bias_per_query ? shape_.queries : 1;
  Sums d_bias(shape_.bias_batch * shape_.bias_heads * bias_rows * shape_.keys);
  Sums d_sinks(shape_.heads);
  // The rows after packed sequences have no terms.
  for (int64_t b = 0; b < shape_.batch + (config_.arguments.cu_seqlens ? 1 : 0); ++b) {
    Gradients sums{rows("q", b).values(),
                   rows("k", b).values(),
                   rows("v", b).values(),
                   rows("d_o", b).values(),
                   Sums(rows("q", b).elements()),
                   Sums(rows("k", b).elements()),
                   Sums(rows("v", b).elements()),
                   d_bias,
                   d_sinks};
    for (int64_t h = 0; b < shape_.batch && h < shape_.heads; ++h)
      for (int64_t i = 0; i < sequences_[b].queries; ++i) differentiate({b, h, i, 0}, sums);
    EXPECT_TRUE(sums.d_q.match(rows("d_q", b), tolerance)) << "d_q of sequence " << b;
    EXPECT_TRUE(sums.d_k.match(rows("d_k", b), tolerance)) << "d_k of sequence " << b;
    EXPECT_TRUE(sums.d_v.match(rows("d_v", b), tolerance)) << "d_v of sequence " << b;
  }
  if (const std::optional<TensorView> got = find("d_bias")) {
    EXPECT_TRUE(d_bias.match(*got, tolerance)) << "d_bias";
  }
  if (const std::optional<TensorView> got = find("d_sinks")) {
    EXPECT_TRUE(d_sinks.match(*got, tolerance)) << "d_sinks";
  }
}

}  // namespace tl::test
