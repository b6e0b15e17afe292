// append_cache against a loop over elements, in seeded combinations of its options.
#include <cmath>
#include <numeric>

#include "tests/kernels/calls.h"
#include "tests/kernels/seeds.h"

namespace tl::test {
namespace {

using Append = Calling;
TL_ON_EVERY_DEVICE(Append);

struct Problem {
  static constexpr int64_t kBatch = 3;
  static constexpr int64_t kKeyHeads = 9;
  static constexpr int64_t kRoom = 30;

  explicit Problem(uint64_t seed) {
    Draw draw(seed);
    const DType dtype = draw.among({f16, bf16, f32});
    const DType cache_dtype = draw.flag() ? dtype : e4m3;
    options = {draw.among({kernels::CacheLayout::nhd, kernels::CacheLayout::hnd}), draw.flag()};
    const int64_t dim = draw.among({10, 64});
    page_size = draw.among<int64_t>({0, 1, 6});
    is_packed = draw.flag();
    bounds = is_packed ? std::vector<double>{0, 5, 5, 6} : std::vector<double>{0, 2, 4, 6};
    const auto add_tokens = [&](const std::string& name, int64_t heads, int64_t columns) {
      tensors[name] = HostTensor::random(dtype,
                                         is_packed ? std::vector<int64_t>{7, heads, columns}
                                                   : std::vector<int64_t>{kBatch, 2, heads, columns},
                                         seed + tensors.size());
    };
    const int64_t size = page_size > 0 ? page_size : kRoom;
    const int64_t pages = kBatch * kRoom / size;
    for (const auto& [name, columns] :
         {std::pair<std::string, int64_t>("k", dim), {"v", draw.among({0, 24})}}) {
      if (columns == 0) continue;
      add_tokens(name, kKeyHeads, columns);
      tensors[name + "_cache"] = HostTensor::random(
          cache_dtype, {pages, by_tokens() ? size : kKeyHeads, by_tokens() ? kKeyHeads : size, columns},
          seed);
      if (draw.flag()) tensors[name + "_scale"] = HostTensor(f32, {kBatch, 1}, {0.5, 2, 0.25});
    }
    tensors["key_lengths"] = HostTensor(i32, {kBatch}, {14, 2, kRoom});
    if (is_packed) tensors["cu_seqlens"] = HostTensor(i32, {kBatch + 1}, bounds);
    std::vector<double> numbers(pages);
    std::iota(numbers.rbegin(), numbers.rend(), 0);
    if (page_size > 0) tensors["page_table"] = HostTensor(i32, {kBatch, kRoom / size}, numbers);
    const int64_t pairs = draw.among<int64_t>({0, 2, dim / 2});
    if (pairs == 0) return;
    for (const char* name : {"cos", "sin"})
      tensors[name] = HostTensor::random(f32, {kRoom, pairs}, seed + tensors.size());
    add_tokens("q", 2, dim);
    add_tokens("q_out", 2, dim);
  }

  [[nodiscard]] bool by_tokens() const { return options.layout == kernels::CacheLayout::nhd; }
  [[nodiscard]] std::optional<TensorView> find(const std::string& name) const {
    return tensors.contains(name) ? std::optional<TensorView>(tensors.at(name)) : std::nullopt;
  }

  [[nodiscard]] double turned(const std::string& name, const std::vector<double>& row, int64_t position,
                              int64_t d) const {
    const int64_t pairs = name != "v" && find("cos") ? tensors.at("cos").shape()[1] : 0;
    if (d >= 2 * pairs) return row[d];
    const bool is_left = options.interleaved ? d % 2 == 0 : d < pairs;
    const int64_t pair = options.interleaved ? d / 2 : d % pairs;
    const int64_t other = d + ((is_left ? 1 : -1) * (options.interleaved ? 1 : pairs));
    return (row[d] * tensors.at("cos").get({position, pair})) +
           ((is_left ? -1 : 1) * row[other] * tensors.at("sin").get({position, pair}));
  }

  // What `name` leaves in its cache, or in q_out.
  [[nodiscard]] HostTensor answer(const std::string& name) const {
    const HostTensor& from = tensors.at(name);
    const HostTensor& before = tensors.at(name == "q" ? "q_out" : name + "_cache");
    const int64_t dim = from.shape().back();
    const int64_t heads = from.shape()[from.rank() - 2];
    const int64_t size = page_size > 0 ? page_size : kRoom;
    const std::vector<double> values = from.values();
    std::vector<double> after = before.values();
    for (int64_t b = 0; b < kBatch; ++b) {
      const double scale = find(name + "_scale") ? tensors.at(name + "_scale").get({b, 0}) : 1;
      for (auto t = std::lround(bounds[b]); t < std::lround(bounds[b + 1]); ++t) {
        const int64_t position = std::lround(tensors.at("key_lengths").get({b}) - bounds[b + 1]) + t;
        const int64_t page =
            page_size > 0 ? std::lround(tensors.at("page_table").get({b, position / size})) : b;
        for (int64_t h = 0; h < heads; ++h) {
          const std::vector<double> row(&values[((t * heads) + h) * dim],
                                        &values[((t * heads) + h) * dim] + dim);
          const int64_t in_page =
              by_tokens() ? (position % size * heads) + h : (h * size) + (position % size);
          const int64_t place = name == "q" ? (t * heads) + h : (page * size * heads) + in_page;
          for (int64_t d = 0; d < dim; ++d) after[(place * dim) + d] = turned(name, row, position, d) / scale;
        }
      }
    }
    return {before.dtype(), {before.shape().begin(), before.shape().end()}, after};
  }

  std::map<std::string, HostTensor> tensors;
  kernels::AppendOptions options;
  int64_t page_size;
  bool is_packed;
  std::vector<double> bounds;
};

void append(const Problem& p, Device device) {
  std::map<std::string, std::string> settings = {{"layout", p.by_tokens() ? "nhd" : "hnd"},
                                                 {"interleaved", p.options.interleaved ? "true" : "false"}};
  std::map<std::string, Parameters::Input> inputs;
  std::vector<Argument> arguments;
  for (const auto& [name, tensor] : p.tensors) {
    inputs[name] = {tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}};
    arguments.emplace_back(name, tensor);
  }
  CompiledProgram(shipped("append_cache", Parameters(settings, inputs)), {.device = device}).run(arguments);
}

TEST_P(Append, SeededCombinations) {
  for (uint64_t seed = 0; seed < seeded_count(12); ++seed) {
    const Problem p(seed);
    std::map<std::string, HostTensor> answers;
    for (const std::string name : {"k", "v", "q"})
      if (p.find(name)) answers[name == "q" ? "q_out" : name + "_cache"] = p.answer(name);
    append(p, GetParam());
    for (const auto& [name, answer] : answers) {
      // The row after the last packed sequence has no position.
      const int64_t rows = name == "q_out" && p.is_packed ? 6 : answer.shape()[0];
      EXPECT_TRUE(agrees(p.tensors.at(name).slice(0, 0, rows), answer.slice(0, 0, rows)))
          << name << " of seed " << seed;
    }
  }
}

TEST_P(Append, AWrongIndexLeavesTheCachesAlone) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    for (const std::string name : {"key_lengths", "page_table", "cu_seqlens"}) {
      const Problem p(seed);
      if (!p.find(name)) continue;
      const std::vector<double> before = p.tensors.at("k_cache").values();
      p.tensors.at(name).slice(0, 2, 1).fill(seed % 2 == 0 ? -1 : 2e9);
      EXPECT_TRUE(contains(error_of([&] { append(p, GetParam()); }), "'" + name + "'")) << seed;
      EXPECT_EQ(p.tensors.at("k_cache").values(), before);
    }
  }
}

TEST(AppendCall, TakesItsConfigurationFromTheTensors) {
  const Problem p(1);
  const HostTensor answer = p.answer("k");
  kernels::append_cache(
      p.tensors.at("k"), p.tensors.at("k_cache"), p.tensors.at("key_lengths"), p.options,
      {p.find("v"), p.find("v_cache"), p.find("cu_seqlens"), p.find("page_table"), p.find("k_scale"),
       p.find("v_scale"), p.find("cos"), p.find("sin"), p.find("q"), p.find("q_out")},
      {.device = Device::ref});
  EXPECT_TRUE(agrees(p.tensors.at("k_cache"), answer));
}

}  // namespace
}  // namespace tl::test
