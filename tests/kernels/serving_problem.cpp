// The parts of an AttentionProblem that are for serving: pages, scales and sinks.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/attention_problem.h"
#include "tests/kernels/calls.h"

namespace tl::test {

std::pair<kernels::AttentionConfig, AttentionShape> draw_serving(uint64_t seed) {
  auto [config, shape] = draw_attention(seed);
  Draw draw(seed);
  const auto one_in = [&](int64_t count) { return draw.between(1, count) == 1; };
  kernels::AttentionArguments& has = config.arguments;
  const bool is_apart = config.options.layout <= kernels::HeadLayout::bsh;
  config.options.dropout = 0;
  has.keep.reset();
  has.probs = false;
  has.sinks = one_in(3);
  has.slopes_per_batch = draw.flag();
  if (one_in(4)) config.options.chunk = draw.among({1, 24, 100});
  if (config.options.layout <= kernels::HeadLayout::bnsh) {
    has.grouped_heads = true;
    shape.key_heads = draw.between(1, 2);
    shape.heads = shape.key_heads * draw.among({1, 2, 3, 4, 7});
    shape.bias_heads = draw.flag() ? shape.heads : 1;
  }
  if (is_apart && draw.flag()) {
    has.page_size = draw.among({1, 5, 16, 256});
    has.page_table_dtype = draw.among({i32, i64});
    has.key_lengths = true;
    has.key_mask.reset();
  }
  if (is_apart && config.dtype != f32 && one_in(3)) {
    config.kv_dtype = e4m3;
    if (draw.flag()) config.dtype = e4m3;
  }
  has.latent = is_apart && config.value_dim <= config.head_dim && one_in(4);
  has.q_scale = one_in(4);
  has.k_scale = one_in(3);
  has.v_scale = !has.latent && one_in(3);
  if (is_apart) shape.queries = draw.among<int64_t>({1, 4, 17, std::min<int64_t>(shape.queries, 90)});
  config.packed_heads = one_in(6) ? 0 : draw.among<int64_t>({shape.heads / shape.key_heads, 2, 64});
  config.turn_values = seed % 4 != 0;
  config.few_rows = config.packed_heads > 0 && draw.flag();
  config.options.splits = draw.among({0, 0, 2, 5});
  return {config, shape};
}

void AttentionProblem::add_serving_tensors(uint64_t seed) {
  const kernels::AttentionArguments& has = config_.arguments;
  Draw draw(seed);
  if (has.sinks) {
    const HostTensor& sinks = tensors_["sinks"] = HostTensor::random(f32, {shape_.heads}, seed);
    if (shape_.heads > 2) sinks.set({2}, -infinity);
    if (shape_.heads > 1) sinks.set({1}, 6);
  }
  for (const auto& [name, is_given] :
       {std::pair("q_scale", has.q_scale), {"k_scale", has.k_scale}, {"v_scale", has.v_scale}}) {
    if (!is_given) continue;
    const HostTensor& scales = tensors_[name] =
        HostTensor(f32, {draw.flag() ? shape_.batch : 1, draw.flag() ? shape_.key_heads : 1});
    std::vector<double> values(scales.elements());
    for (double& value : values) value = draw.among({0.3, 0.75, 1.5});
    scales.assign(values);
  }
}

// Pages come in no order. Those that no query sees are missing, and unused places hold NaN.
void AttentionProblem::cut_into_pages(uint64_t seed) {
  const int64_t size = config_.arguments.page_size;
  if (size == 0) return;
  const int64_t entries = ceildiv(shape_.keys, size) + 1;
  std::vector<int64_t> numbers(shape_.batch * entries);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::shuffle(numbers, std::mt19937_64(seed));
  const HostTensor& table = tensors_["page_table"] =
      HostTensor(config_.arguments.page_table_dtype, {shape_.batch, entries});
  table.fill(-1);
  for (const std::string name : {"k", "v"}) {
    if (!tensors_.contains(name)) continue;
    const int64_t dim = tensors_.at(name).shape().back();
    const int64_t heads = shape_.key_heads;
    const int64_t pages = std::ssize(numbers);
    const bool has_heads_first = config_.options.layout == kernels::HeadLayout::bnsh;
    const HostTensor& cache = caches_[name] =
        HostTensor(tensors_.at(name).dtype(), config_.options.layout == kernels::HeadLayout::bsh
                                                  ? std::vector{pages, size, dim}
                                              : has_heads_first ? std::vector{pages, heads, size, dim}
                                                                : std::vector{pages, size, heads, dim});
    std::vector<double> all(cache.elements(), NAN);
    for (int64_t b = 0; b < shape_.batch; ++b) {
      const std::vector<double> values = rows(name, b).values();
      for (int64_t at = 0; at < std::ssize(values); ++at) {
        if (std::isnan(values[at])) continue;
        const auto [key, h] = std::pair(at / dim / heads, at / dim % heads);
        const int64_t page = numbers[(b * entries) + (key / size)];
        table.set({b, key / size}, static_cast<double>(page));
        const int64_t row = has_heads_first ? (h * size) + (key % size) : (key % size * heads) + h;
        all[(((page * size * heads) + row) * dim) + (at % dim)] = values[at];
      }
    }
    cache.assign(all);
  }
}

std::vector<double> AttentionProblem::head_values(const std::string& name, int64_t b, int64_t h) const {
  const int64_t key_head = h / (shape_.heads / shape_.key_heads);
  std::vector<double> values = rows(name, b).slice(1, name == "q" ? h : key_head, 1).values();
  if (const std::optional<TensorView> scales =
          find((name == "v" && config_.arguments.latent ? "k" : name) + "_scale")) {
    const double scale = scales->get({b % scales->shape()[0], key_head % scales->shape()[1]});
    for (double& value : values) value *= scale;
  }
  return values;
}

double AttentionProblem::sink_of(int64_t h) const {
  return config_.arguments.sinks ? tensors_.at("sinks").get({h}) : -infinity;
}

}  // namespace tl::test
