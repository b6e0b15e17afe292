#include "tests/kernels/attention_problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "tests/dsl/devices.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::Alibi;
using kernels::Causal;
using kernels::HeadLayout;

// Rows that follow the last of the packed sequences.
constexpr int64_t kSpareRows = 3;

bool is_packed(HeadLayout layout) { return layout == HeadLayout::bsn3h || layout == HeadLayout::bs3nh; }

double usual_slope(int64_t head, int64_t heads) {
  const auto h = static_cast<double>(head);
  const auto n = static_cast<double>(std::bit_floor(static_cast<uint64_t>(heads)));
  return h < n ? std::exp2(-8 * (h + 1) / n) : std::exp2(-4 * ((2 * (h - n)) + 1) / n);
}

// Often none or all, since those are the edges.
int64_t draw_length(std::mt19937_64& random, int64_t most) {
  const uint64_t kind = random() % 6;
  return kind == 0 ? 0 : kind == 1 ? most : static_cast<int64_t>(random() % (most + 1));
}

}  // namespace

std::array<uint32_t, 4> host_philox(uint64_t key, std::array<uint32_t, 4> counter) {
  auto low_key = static_cast<uint32_t>(key);
  auto high_key = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<uint32_t>(second >> 32) ^ counter[1] ^ low_key, static_cast<uint32_t>(second),
               static_cast<uint32_t>(first >> 32) ^ counter[3] ^ high_key, static_cast<uint32_t>(first)};
  }
  return counter;
}

std::pair<kernels::AttentionConfig, AttentionShape> draw_attention(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int64_t end) { return static_cast<int32_t>(random() % end); };
  const auto one_in = [&](int64_t count) { return below(count) == 0; };
  const auto any_of = [&]<class T>(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  };

  const auto layout = one_in(2) ? HeadLayout::bsnh : static_cast<HeadLayout>(below(5));
  const bool packed = layout >= HeadLayout::bsn3h;
  kernels::AttentionConfig config{.dtype = any_of({f16, f16, bf16, bf16, f32}),
                                  .head_dim = one_in(3) ? 4 + below(253) : any_of({16, 32, 64, 128})};
  if (!packed && one_in(3)) config.value_dim = one_in(2) ? 4 + below(253) : any_of({32, 128});
  if (one_in(5)) config.out_dtype = f32;
  kernels::AttentionOptions& options =
      config.options = {.layout = layout, .causal = static_cast<Causal>(below(3))};
  if (one_in(4)) options.offset = below(200) - 100;
  if (one_in(3)) options.window_left = below(150);
  if (one_in(4)) options.window_right = below(150);
  if (one_in(4)) options.scale = any_of({-0.2, 0.0, 0.3});
  if (one_in(4)) options.softcap = any_of({1.5, 50.0, 1e6});
  if (one_in(3)) options.alibi = any_of({Alibi::distance, Alibi::position});
  if (one_in(3)) options.dropout = any_of({0.1, 0.6});
  options.seed = random();
  options.philox_offset = below(1000);
  if (one_in(3)) options.base = kernels::LogBase::two;
  kernels::AttentionArguments& has = config.arguments;
  has = {.grouped_heads = layout <= HeadLayout::bnsh && one_in(3),
         .cu_seqlens = one_in(3),
         .bias_per_query = !one_in(4),
         .key_lengths = one_in(5),
         .alibi_slopes = one_in(8),
         .lse = !one_in(6),
         .probs = one_in(4)};
  if (one_in(3)) has.bias = any_of({config.dtype, f32});
  if (one_in(5)) has.key_mask = any_of({boolean, u8, i64});
  if (one_in(6)) has.keep = any_of({boolean, config.dtype});

  const int64_t most = config.dtype == f32 ? 72 : 288;
  const auto length = [&] { return one_in(2) ? 16 * (1 + below(most / 16)) : 1 + below(most); };
  AttentionShape shape{.batch = 1 + below(has.cu_seqlens ? 4 : 2),
                       .queries = length(),
                       .keys = length(),
                       .heads = layout == HeadLayout::bsh ? 1 : 1 + below(3)};
  if (packed) shape.keys = shape.queries;
  if (has.grouped_heads) shape.heads *= 1 + below(2);
  if (one_in(2)) shape.bias_batch = shape.batch;
  if (one_in(2)) shape.bias_heads = shape.heads;
  has.cu_seqlens_dtype = any_of({i32, i64});
  has.key_lengths_dtype = any_of({i32, i64});
  return {config, shape};
}

AttentionProblem::AttentionProblem(kernels::AttentionConfig config, const AttentionShape& shape,
                                   uint64_t seed)
    : config_(std::move(config)), shape_(shape) {
  const kernels::AttentionArguments& has = config_.arguments;
  const bool packed = is_packed(config_.options.layout);
  std::mt19937_64 random(seed);
  std::vector<double> query_bounds = {0};
  std::vector<double> key_bounds = {0};
  std::vector<double> lengths;
  for (int64_t b = 0; b < shape.batch; ++b) {
    Sequence& sequence =
        sequences_.emplace_back(Sequence{.queries = shape.queries, .stored_keys = shape.keys});
    if (has.cu_seqlens) {
      sequence = {std::lround(query_bounds.back()), std::lround(key_bounds.back()),
                  draw_length(random, shape.queries)};
      sequence.stored_keys = packed ? sequence.queries : draw_length(random, shape.keys);
    }
    sequence.keys = has.key_lengths ? draw_length(random, sequence.stored_keys) : sequence.stored_keys;
    query_bounds.push_back(query_bounds.back() + static_cast<double>(sequence.queries));
    key_bounds.push_back(key_bounds.back() + static_cast<double>(sequence.stored_keys));
    lengths.push_back(static_cast<double>(sequence.keys));
  }
  const int64_t query_rows = has.cu_seqlens ? std::lround(query_bounds.back()) + kSpareRows : shape.queries;
  const int64_t key_rows = has.cu_seqlens ? std::lround(key_bounds.back()) + kSpareRows : shape.keys;
  add_head_tensor(packed ? "qkv" : "q", config_.dtype, query_rows, shape.heads, config_.head_dim);
  if (!packed) {
    const DType kv_dtype = config_.kv_dtype.value_or(config_.dtype);
    add_head_tensor("k", kv_dtype, key_rows, shape.key_heads, config_.head_dim);
    if (!has.latent) add_head_tensor("v", kv_dtype, key_rows, shape.key_heads, config_.value_dim);
  }
  uint64_t stream = 16 * seed;
  for (const auto& [name, tensor] : tensors_) tensor.fill_random(++stream);
  add_head_tensor("o", config_.out_dtype, query_rows, shape.heads, config_.value_dim);
  if (has.lse)
    tensors_["lse"] = has.cu_seqlens ? HostTensor(f32, {shape.heads, query_rows})
                                     : HostTensor(f32, {shape.batch, shape.heads, query_rows});
  if (has.cu_seqlens)
    tensors_["cu_seqlens_q"] = HostTensor(has.cu_seqlens_dtype, {shape.batch + 1}, query_bounds);
  if (has.cu_seqlens && !packed && has.page_size == 0)
    tensors_["cu_seqlens_k"] = HostTensor(has.cu_seqlens_dtype, {shape.batch + 1}, key_bounds);
  if (has.key_lengths) tensors_["key_lengths"] = HostTensor(has.key_lengths_dtype, {shape.batch}, lengths);
  add_optional_tensors(stream);
  add_serving_tensors(stream + 4);
  spoil_unseen_keys();
  cut_into_pages(stream);
}

std::string AttentionProblem::axes(const std::string& name) const {
  static const std::map<HeadLayout, std::string> kAxes = {{HeadLayout::bsnh, "bsnh"},
                                                          {HeadLayout::bnsh, "bnsh"},
                                                          {HeadLayout::bsh, "bsh"},
                                                          {HeadLayout::bsn3h, "bsn3h"},
                                                          {HeadLayout::bs3nh, "bs3nh"}};
  const std::string all =
      name.ends_with("o") && is_packed(config_.options.layout) ? "bsnh" : kAxes.at(config_.options.layout);
  return config_.arguments.cu_seqlens ? all.substr(1) : all;
}

void AttentionProblem::add_head_tensor(const std::string& name, DType dtype, int64_t rows, int64_t heads,
                                       int64_t dim) {
  const std::map<char, int64_t> extents = {
      {'b', shape_.batch}, {'s', rows}, {'n', heads}, {'3', 3}, {'h', dim}};
  std::vector<int64_t> shape;
  for (const char axis : axes(name)) shape.push_back(extents.at(axis));
  tensors_[name] = HostTensor(dtype, shape);
}

void AttentionProblem::add_optional_tensors(uint64_t seed) {
  const kernels::AttentionArguments& has = config_.arguments;
  const std::vector<int64_t> matrices = {shape_.batch, shape_.heads, shape_.queries, shape_.keys};
  if (has.bias)
    tensors_["bias"] = HostTensor::random(
        *has.bias,
        {shape_.bias_batch, shape_.bias_heads, has.bias_per_query ? shape_.queries : 1, shape_.keys},
        seed + 1);
  if (has.keep) (tensors_["keep"] = HostTensor(*has.keep, matrices)).fill_random_integers(seed + 2, 0, 1);
  if (has.probs) tensors_["probs"] = HostTensor(config_.dtype, matrices);
  if (has.alibi_slopes) {
    std::vector<double> slopes(shape_.heads * (has.slopes_per_batch ? shape_.batch : 1));
    for (size_t at = 0; at < slopes.size(); ++at) slopes[at] = 0.03 * static_cast<double>(1 + (at % 5));
    tensors_["alibi_slopes"] = HostTensor(
        f32, has.slopes_per_batch ? std::vector{shape_.batch, shape_.heads} : std::vector{shape_.heads},
        slopes);
  }
  if (!has.key_mask) return;
  const HostTensor& mask = tensors_["key_mask"] = HostTensor(*has.key_mask, {shape_.batch, shape_.keys});
  mask.fill_random_integers(seed + 3, 0, 1);
  // Whole blocks too.
  mask.slice(0, 0, 1).slice(1, 0, shape_.keys * 2 / 3).fill(0);
}

void AttentionProblem::spoil_unseen_keys() {
  const int64_t sharers = shape_.heads / std::max<int64_t>(shape_.key_heads, 1);
  const auto is_seen = [&](int64_t b, int64_t key_head, int64_t j) {
    for (int64_t i = sequences_[b].queries - 1; j < sequences_[b].keys && i >= 0; --i)
      for (int64_t h = key_head * sharers; h < (key_head + 1) * sharers; ++h)
        if (is_visible({b, h, i, j})) return true;
    return false;
  };
  for (int64_t b = 0; b < shape_.batch; ++b) {
    for (int64_t j = 0; j < sequences_[b].stored_keys; ++j) {
      for (int64_t key_head = 0; key_head < shape_.key_heads; ++key_head) {
        if (is_seen(b, key_head, j)) continue;
        for (const char* name : {"k", "v"}) rows(name, b).slice(0, j, 1).slice(1, key_head, 1).poison();
      }
    }
  }
  if (!config_.arguments.cu_seqlens) return;
  for (const char* name : {"q", "k", "v"}) rows(name, shape_.batch).poison();
}

std::vector<Argument> AttentionProblem::arguments() const {
  std::vector<Argument> all;
  all.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_)
    all.emplace_back(name, caches_.contains(name) ? caches_.at(name) : tensor);
  return all;
}

std::optional<TensorView> AttentionProblem::find(const std::string& name) const {
  return tensors_.contains(name) ? std::optional<TensorView>(tensors_.at(name)) : std::nullopt;
}

TensorView AttentionProblem::rows(const std::string& name, int64_t b) const {
  if (name == "v" && config_.arguments.latent) return rows("k", b).slice(2, 0, config_.value_dim);
  const HostTensor& tensor = tensors_.at(tensors_.contains(name)  ? name
                                         : name.starts_with("d_") ? "d_qkv"
                                                                  : "qkv");
  const std::string letters = axes(name);
  const auto stride = [&](char axis) {
    return letters.find(axis) == std::string::npos ? 0 : tensor.strides()[letters.find(axis)];
  };
  const bool is_query = name.ends_with("q") || name.ends_with("o");
  const int64_t spare = tensor.shape()[letters.find('s')] - kSpareRows;
  const Sequence sequence = b < shape_.batch ? sequences_[b] : Sequence{spare, spare, kSpareRows, kSpareRows};
  const int64_t slot = name.ends_with("k") ? 1 : name.ends_with("v") ? 2 : 0;
  const int64_t first = (b * stride('b')) +
                        ((is_query ? sequence.query_start : sequence.key_start) * stride('s')) +
                        (slot * stride('3'));
  return {Memory::host,
          static_cast<void*>(static_cast<char*>(tensor.data()) + (first * dtype_bytes(tensor.dtype()))),
          tensor.dtype(),
          {is_query ? sequence.queries : sequence.stored_keys, is_query ? shape_.heads : shape_.key_heads,
           tensor.shape().back()},
          {stride('s'), stride('n'), 1}};
}

int64_t AttentionProblem::diagonal_of(int64_t b, int64_t i) const {
  const kernels::AttentionOptions& options = config_.options;
  const int64_t corner = options.causal == Causal::top_left ? 0 : sequences_[b].keys - sequences_[b].queries;
  return i + corner + options.offset.value_or(0);
}

bool AttentionProblem::is_visible(const Index& at) const {
  const auto [b, h, i, j] = at;
  const kernels::AttentionOptions& options = config_.options;
  const int64_t diagonal = diagonal_of(b, i);
  const int64_t right = options.causal == Causal::none ? options.window_right : 0;
  return (right < 0 || j <= diagonal + right) &&
         (options.chunk == 0 || (diagonal >= 0 && j / options.chunk == diagonal / options.chunk)) &&
         (options.window_left < 0 || j >= diagonal - options.window_left) &&
         (!config_.arguments.key_mask || tensors_.at("key_mask").get({b, j}) != 0) &&
         (!mask_hook_ || mask_hook_(at));
}

double AttentionProblem::score(double product, const Index& at) const {
  const auto [b, h, i, j] = at;
  const kernels::AttentionOptions& options = config_.options;
  const kernels::AttentionArguments& has = config_.arguments;
  if (!is_visible(at)) return -infinity;
  double s = product * options.scale.value_or(1 / std::sqrt(config_.head_dim));
  if (options.softcap > 0) s = options.softcap * std::tanh(s / options.softcap);
  if (has.bias)
    s += tensors_.at("bias").get(
        {b % shape_.bias_batch, h % shape_.bias_heads, has.bias_per_query ? i : 0, j});
  if (options.alibi != Alibi::none || has.alibi_slopes) {
    const double slope = has.alibi_slopes ? (has.slopes_per_batch ? tensors_.at("alibi_slopes").get({b, h})
                                                                  : tensors_.at("alibi_slopes").get({h}))
                                          : usual_slope(h, shape_.heads);
    s += slope * static_cast<double>(options.alibi == Alibi::position ? j : -std::abs(diagonal_of(b, i) - j));
  }
  return score_hook_ ? score_hook_(s, at) : s;
}

bool AttentionProblem::is_kept(const Index& at) const {
  const auto [b, h, i, j] = at;
  if (config_.arguments.keep) return tensors_.at("keep").get({b, h, i, j}) != 0;
  if (config_.options.dropout == 0) return true;
  const int64_t lane = (4 * (i % 8)) + (j % 8 / 2);
  const int64_t field = (4 * (i / 8 % 2)) + (2 * (j / 8 % 2)) + (j % 2);
  const auto words = host_philox(
      config_.options.seed, {static_cast<uint32_t>((32 * (j / 16)) + lane), static_cast<uint32_t>(i / 16),
                             static_cast<uint32_t>((b * shape_.heads) + h), config_.options.philox_offset});
  return (words.at(field / 2) >> (16 * (field % 2)) & 0xffff) >= std::round(65536 * config_.options.dropout);
}

AttentionProblem::Answer AttentionProblem::solve(int64_t b, int64_t h, int64_t step) const {
  const std::vector<double> q = head_values("q", b, h);
  const std::vector<double> k = head_values("k", b, h);
  const std::vector<double> v = head_values("v", b, h);
  const int64_t depth = config_.head_dim;
  const int64_t width = config_.value_dim;
  Answer answer;
  if (config_.arguments.probs) answer.probs.resize(shape_.queries * shape_.keys);
  for (int64_t i = 0; i < sequences_[b].queries; i += step) {
    std::vector<double> scores(sequences_[b].keys);
    double top = sink_of(h);
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      scores[j] =
          score(std::inner_product(&k[j * depth], &k[j * depth] + depth, &q[i * depth], 0.0), {b, h, i, j});
      top = std::max(top, scores[j]);
    }
    double sum = sink_of(h) == -infinity ? 0 : std::exp(sink_of(h) - top);
    for (const double s : scores) sum += s == -infinity ? 0 : std::exp(s - top);
    std::vector<double> row(width);
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      const double weight = scores[j] == -infinity ? 0 : std::exp(scores[j] - top) / sum;
      const bool kept = is_kept({b, h, i, j});
      if (config_.arguments.probs) answer.probs[(i * shape_.keys) + j] = kept ? weight : -weight;
      if (!kept || weight == 0) continue;
      for (int64_t d = 0; d < width; ++d)
        row[d] += weight * v[(j * width) + d] / (1 - config_.options.dropout);
    }
    answer.o.insert(answer.o.end(), row.begin(), row.end());
    answer.lse.push_back((top + std::log(sum)) *
                         (config_.options.base == kernels::LogBase::e ? 1 : std::numbers::log2e));
  }
  return answer;
}

void AttentionProblem::expect_head(int64_t b, int64_t h, int64_t step) const {
  SCOPED_TRACE(fmt::format("{}; sequence {} of {} x {}, head {}", describe(), b, sequences_[b].queries,
                           sequences_[b].keys, h));
  const Answer answer = solve(b, h, step);
  const int64_t count = std::ssize(answer.lse);
  // An f32 output is no more exact than the weights, which have the type of the inputs.
  const double tolerance = config_.dtype == f32    ? 1e-4
                           : config_.dtype == f16  ? 0x1p-8
                           : config_.dtype == bf16 ? 0x1p-5
                                                   : 0x1p-3;
  EXPECT_TRUE(agrees(rows("o", b).slice(1, h, 1).slice(0, 0, count, step),
                     HostTensor(f32, {count, 1, config_.value_dim}, answer.o), tolerance));
  if (const std::optional<TensorView> lse = find("lse")) {
    const std::vector<double> got =
        (config_.arguments.cu_seqlens ? lse->slice(0, h, 1).slice(1, sequences_[b].query_start, count, step)
                                      : lse->slice(0, b, 1).slice(1, h, 1).slice(2, 0, count, step))
            .values();
    // Tensor cores keep 13 bits of a sum of 8-bit floats.
    const double slack = config_.dtype == e4m3 ? 0x1p-8 : 1e-4;
    for (int64_t i = 0; i < count; ++i) {
      const double want = answer.lse[i];
      ASSERT_TRUE(got[i] == want || std::abs(got[i] - want) <= slack * (1 + std::abs(want)))
          << "lse " << i << ": " << got[i] << ", not " << want;
    }
  }
  if (const std::optional<TensorView> probs = find("probs")) {
    const std::vector<double> got = probs->slice(0, b, 1).slice(1, h, 1).values();
    for (size_t at = 0; at < got.size(); ++at) {
      const double want = answer.probs[at];
      ASSERT_TRUE(std::abs(got[at] - want) <= (tolerance * std::abs(want)) + 1e-7 &&
                  std::signbit(got[at]) == std::signbit(want))
          << "probability " << at << ": " << got[at] << ", not " << want;
    }
  }
}

void AttentionProblem::expect_right(int64_t step) const {
  on_all_cores(shape_.batch * shape_.heads,
               [&](int64_t at) { expect_head(at / shape_.heads, at % shape_.heads, step); });
  if (!config_.arguments.cu_seqlens) return;
  for (const double spare : rows("o", shape_.batch).values()) ASSERT_EQ(spare, 0) << describe();
}

std::string AttentionProblem::describe() const {
  std::string text;
  for (const auto& [name, tensor] : tensors_) text += fmt::format("{} {}, ", name, tensor.describe());
  const kernels::AttentionOptions& options = config_.options;
  return text + fmt::format(
                    "{}, causal {}, offset {}, window {} {}, scale {}, softcap {}, alibi {}, dropout {}, "
                    "tiles {} x {}, chunk {}, page size {}, {} packed heads, {} splits",
                    axes("q"), static_cast<int>(options.causal), options.offset.value_or(0),
                    options.window_left, options.window_right, options.scale.value_or(0), options.softcap,
                    static_cast<int>(options.alibi), options.dropout, config_.block_m, config_.block_n,
                    options.chunk, config_.arguments.page_size, config_.packed_heads, options.splits);
}

}  // namespace tl::test
