// decode against a two-pass softmax in float64, over caches whose unused parts hold garbage.
#include <fmt/format.h>
#include <tl/kernels.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "tests/dsl/devices.h"
#include "tests/kernels/seeds.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::CacheLayout;
using kernels::DecodeConfig;
using kernels::Paging;

class Problem {
 public:
  Problem(const DecodeConfig& config, const std::vector<int64_t>& lengths, int64_t heads, int64_t key_heads)
      : config_(config),
        lengths_(lengths),
        heads_(heads),
        key_heads_(key_heads),
        batch_(std::ssize(lengths)) {
    const bool paged = config.paging >= Paging::table;
    const int64_t longest = lengths.empty() ? 0 : std::ranges::max(lengths);
    page_size_ = paged ? config.page_size : longest + (config.paging == Paging::lengths ? 5 : 0);
    const int64_t entries = paged ? ceildiv(longest, page_size_) + 1 : 1;
    std::vector<int64_t> free(batch_ * entries);
    std::iota(free.rbegin(), free.rend(), 0);
    if (paged) std::ranges::shuffle(free, std::mt19937_64(longest));
    for (const auto& [name, dim] :
         {std::pair("k_cache", config.head_dim), std::pair("v_cache", config.value_dim)}) {
      tensors_[name] = config.options.layout == CacheLayout::nhd
                           ? HostTensor(config.dtype, {std::ssize(free), page_size_, key_heads, dim})
                           : HostTensor(config.dtype, {std::ssize(free), key_heads, page_size_, dim});
    }
    for (int64_t b = 0; b < batch_; ++b) {
      std::vector<int64_t>& own = pages_.emplace_back();
      for (int64_t first = 0; first < lengths[b] || (!paged && own.empty()); first += page_size_) {
        own.push_back(free.back());
        free.pop_back();
        const int64_t used = std::min(page_size_, lengths[b] - first);
        page("k_cache", own.back()).slice(1, 0, used).fill_random(2 * own.back());
        page("v_cache", own.back()).slice(1, 0, used).fill_random((2 * own.back()) + 1);
      }
      // A shared prefix.
      if (paged && b > 0 && own.size() > 1 && pages_[0].size() > 1) own[0] = pages_[0][0];
    }
    add_tables(entries);
    tensors_["q"] = HostTensor::random(config.dtype, {batch_, heads, config.head_dim}, 1'000'000);
    tensors_["o"] = HostTensor(config.out_dtype, {batch_, heads, config.value_dim});
    if (config.lse) tensors_["lse"] = HostTensor(f32, {batch_, heads});
    if (!config.alibi_slopes) return;
    tensors_["alibi_slopes"] = HostTensor(f32, {heads});
    for (int64_t h = 0; h < heads; ++h) tensors_["alibi_slopes"].set({h}, 0.01 * static_cast<double>(h % 7));
  }

  [[nodiscard]] const HostTensor& operator[](const std::string& name) const { return tensors_.at(name); }
  [[nodiscard]] std::optional<TensorView> find(const std::string& name) const {
    return tensors_.contains(name) ? std::optional<TensorView>(tensors_.at(name)) : std::nullopt;
  }
  [[nodiscard]] std::vector<Argument> arguments() const {
    std::vector<Argument> all;
    all.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) all.emplace_back(name, tensor);
    return all;
  }

  void expect_right() const {
    on_all_cores(batch_ * key_heads_, [&](int64_t at) {
      const std::vector<double> keys = history("k_cache", at / key_heads_, at % key_heads_);
      const std::vector<double> values = history("v_cache", at / key_heads_, at % key_heads_);
      const int64_t group = heads_ / key_heads_;
      for (int64_t g = 0; g < group; ++g)
        expect_head(at / key_heads_, (at % key_heads_ * group) + g, keys, values);
    });
  }

 private:
  // As [1, tokens, heads, dimension].
  [[nodiscard]] TensorView page(const std::string& cache, int64_t number) const {
    const TensorView whole = tensors_.at(cache).slice(0, number, 1);
    return config_.options.layout == CacheLayout::nhd ? whole : whole.transposed(1, 2);
  }

  void add_tables(int64_t entries) {
    std::vector<double> table;
    std::vector<double> indptr = {0};
    std::vector<double> last;
    for (int64_t b = 0; b < batch_; ++b) {
      table.insert(table.end(), pages_[b].begin(), pages_[b].end());
      if (config_.paging == Paging::table) table.resize((b + 1) * entries, b % 2 == 0 ? -77 : 2e9);
      indptr.push_back(static_cast<double>(table.size()));
      last.push_back(static_cast<double>(lengths_[b] - ((std::ssize(pages_[b]) - 1) * page_size_)));
    }
    if (config_.paging == Paging::table)
      tensors_["page_table"] = HostTensor(config_.table_dtype, {batch_, entries}, table);
    if (config_.paging == Paging::indptr) {
      tensors_["page_indptr"] = HostTensor(config_.table_dtype, {batch_ + 1}, indptr);
      tensors_["page_indices"] = HostTensor(config_.table_dtype, {std::ssize(table)}, table);
      tensors_["last_page_len"] = HostTensor(config_.lengths_dtype, {batch_}, last);
    } else if (config_.paging != Paging::full) {
      tensors_["lengths"] = HostTensor(config_.lengths_dtype, {batch_}, {lengths_.begin(), lengths_.end()});
    }
  }

  [[nodiscard]] std::vector<double> history(const std::string& cache, int64_t b, int64_t head) const {
    std::vector<double> all;
    for (const int64_t number : pages_[b])
      std::ranges::copy(page(cache, number).slice(2, head, 1).values(), std::back_inserter(all));
    return all;
  }

  void expect_head(int64_t b, int64_t h, const std::vector<double>& keys,
                   const std::vector<double>& values) const {
    SCOPED_TRACE(fmt::format("sequence {} of {} keys, head {}", b, lengths_[b], h));
    const kernels::DecodeOptions& options = config_.options;
    const std::vector<double> q = tensors_.at("q").slice(0, b, 1).slice(1, h, 1).values();
    const double slope = config_.alibi_slopes ? tensors_.at("alibi_slopes").get({h}) : 0;
    const int64_t newest = lengths_[b] - 1;
    std::vector<double> o(config_.value_dim);
    double sum = 0;
    for (int64_t j = options.window_left < 0 ? 0 : std::max<int64_t>(newest - options.window_left, 0);
         j <= newest; ++j) {
      double s = options.scale.value_or(1 / std::sqrt(config_.head_dim)) *
                 std::inner_product(q.begin(), q.end(), &keys[j * config_.head_dim], 0.0);
      if (options.softcap > 0) s = options.softcap * std::tanh(s / options.softcap);
      const double weight = std::exp(s - (slope * static_cast<double>(newest - j)));
      sum += weight;
      for (int64_t d = 0; d < config_.value_dim; ++d) o[d] += weight * values[(j * config_.value_dim) + d];
    }
    for (double& element : o) element = sum == 0 ? 0 : element / sum;
    const double tolerance = config_.dtype == f32 ? 1e-4 : config_.dtype == f16 ? 0x1p-8 : 0x1p-5;
    EXPECT_TRUE(agrees(tensors_.at("o").slice(0, b, 1).slice(1, h, 1),
                       HostTensor(f32, {1, 1, config_.value_dim}, o), tolerance));
    if (!config_.lse) return;
    const double want = std::log(sum) * (options.base == kernels::LogBase::e ? 1 : std::numbers::log2e);
    const double got = tensors_.at("lse").get({b, h});
    EXPECT_TRUE(got == want || std::abs(got - want) <= 1e-4 * (1 + std::abs(want)))
        << got << ", not " << want;
  }

  DecodeConfig config_;
  std::vector<int64_t> lengths_;
  int64_t heads_;
  int64_t key_heads_;
  int64_t batch_;
  int64_t page_size_;
  std::vector<std::vector<int64_t>> pages_;
  std::map<std::string, HostTensor> tensors_;
};

std::pair<DecodeConfig, Problem> draw(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int64_t end) { return static_cast<int32_t>(random() % end); };
  const auto any_of = [&]<class T>(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  };
  DecodeConfig config{.dtype = any_of({f16, f16, bf16, bf16, f32}),
                      .head_dim = any_of({7, 40, 64, 128, 128, 256}),
                      .paging = static_cast<Paging>(seed % 4),
                      .page_size = any_of({1, 5, 16, 16, 256}),
                      .alibi_slopes = below(4) == 0,
                      .lse = below(5) != 0};
  if (below(4) == 0) config.value_dim = any_of({20, 128});
  if (below(4) == 0) config.out_dtype = f32;
  config.options = {.layout = static_cast<CacheLayout>(below(2)),
                    .softcap = any_of({0.0, 0.0, 2.0}),
                    .window_left = below(3) == 0 ? below(200) : -1,
                    .splits = any_of({0, 1, 2, 3, 7}),
                    .base = static_cast<kernels::LogBase>(below(2))};
  if (below(4) == 0) config.options.scale = -0.1;
  std::vector<int64_t> lengths(1 + below(3), below(300));
  if (config.paging != Paging::full)
    std::ranges::generate(lengths, [&] { return any_of({0, 1, 64, below(300), below(300)}); });
  config.table_dtype = any_of({i32, i64});
  config.lengths_dtype = any_of({i32, i64});
  const int64_t key_heads = 1 + below(2);
  return {config, Problem(config, lengths, key_heads * any_of({1, 4, 4, 7, 70}), key_heads)};
}

class Decode : public OnDevice {
 protected:
  static void expect_right(const DecodeConfig& config, const Problem& p) {
    compile(kernels::decode(config)).run(p.arguments());
    p.expect_right();
  }
};
TL_ON_EVERY_DEVICE(Decode);

TEST_P(Decode, SeededCombinations) {
  for (uint64_t seed = 0; seed < seeded_count(24); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const std::pair<DecodeConfig, Problem> drawn = draw(seed);
    EXPECT_EQ(error_of([&] { expect_right(drawn.first, drawn.second); }), "no error");
  }
}

TEST_P(Decode, LongSequencesSplitByThemselves) {
  for (const Paging paging : {Paging::full, Paging::table}) {
    const DecodeConfig config{.paging = paging};
    expect_right(config, on_gpu() ? Problem(config, {131072}, 32, 8) : Problem(config, {1600}, 4, 1));
    if (on_gpu()) expect_right(config, Problem(config, std::vector<int64_t>(32, 8192), 32, 8));
  }
}

TEST_P(Decode, NothingToDo) {
  const DecodeConfig config{.head_dim = 16, .paging = Paging::indptr};
  expect_right(config, Problem(config, {}, 2, 1));
  expect_right(config, Problem(config, {0, 0}, 2, 1));
}

// The simulator would report an access outside the tensors first.
TEST_P(Decode, RefusesCorruptTables) {
  struct Fault {
    Paging paging;
    std::string tensor;
    std::vector<int64_t> at;
  };
  for (const Fault& fault : std::vector<Fault>{{Paging::table, "page_table", {1, 4}},
                                               {Paging::table, "lengths", {0}},
                                               {Paging::lengths, "lengths", {1}},
                                               {Paging::indptr, "page_indices", {2}},
                                               {Paging::indptr, "page_indptr", {1}},
                                               {Paging::indptr, "last_page_len", {0}}}) {
    for (const auto& [dtype, value] :
         {std::pair(i32, -1.0), std::pair(i32, -0x1p31), std::pair(i32, 2e9), std::pair(i64, 0x1p32),
          std::pair(i64, 0x1p62), std::pair(i64, -0x1p63)}) {
      const DecodeConfig config{.head_dim = 16,
                                .paging = fault.paging,
                                .options = {.splits = 2},
                                .table_dtype = dtype,
                                .lengths_dtype = dtype};
      const CompiledProgram decode = compile(kernels::decode(config));
      const Problem p(config, {20, 70}, 2, 2);
      p[fault.tensor].set(fault.at, value);
      EXPECT_TRUE(contains(error_of([&] { decode.run(p.arguments()); }), "'" + fault.tensor + "'")) << value;
    }
  }
}

TEST(DecodeCall, PicksItsConfigurationFromTheTensors) {
  for (uint64_t seed = 100; seed < 112; ++seed) {
    const auto [config, p] = draw(seed);
    kernels::decode(p["q"], p["k_cache"], p["v_cache"], p["o"], config.options,
                    {p.find("lse"), p.find("lengths"), p.find("page_table"), p.find("page_indptr"),
                     p.find("page_indices"), p.find("last_page_len"), p.find("alibi_slopes")},
                    {.device = Device::ref});
    p.expect_right();
  }
}

TEST(DecodeCall, NamesWhatIsWrong) {
  const Problem p({.head_dim = 8, .paging = Paging::table}, {9}, 6, 4);
  const auto error = [&](const kernels::DecodeTensors& more) {
    return error_of([&] {
      kernels::decode(p["q"], p["k_cache"], p["v_cache"], p["o"], {}, more, {.device = Device::ref});
    });
  };
  EXPECT_TRUE(
      contains(error({.lengths = p["lengths"], .page_table = p["page_table"]}), "must divide those of 'q'"));
  EXPECT_TRUE(contains(error({.page_table = p["page_table"]}), "'lengths'"));
}

}  // namespace
}  // namespace tl::test
