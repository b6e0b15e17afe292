// attention: its options one by one and in seeded combinations, and its hard cases.
#include <cfloat>
#include <cmath>
#include <numeric>

#include "tests/dsl/devices.h"
#include "tests/kernels/attention_problem.h"
#include "tests/kernels/seeds.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::Alibi;
using kernels::AttentionConfig;
using kernels::Causal;
using kernels::HeadLayout;
using kernels::Position;
using Index = AttentionProblem::Index;

class Attention : public OnDevice {
 protected:
  static void expect_right(const AttentionConfig& config, const std::vector<AttentionShape>& shapes,
                           uint64_t seed = 1) {
    const CompiledProgram attention = compile(kernels::attention(config));
    for (const AttentionShape& shape : shapes) {
      const AttentionProblem p(config, shape, seed++);
      attention.run(p.arguments());
      p.expect_right(shape.queries > 1000 ? 251 : 1);
    }
  }
  static void run(const CompiledProgram& attention, const AttentionProblem& p,
                  const std::vector<Argument>& more) {
    std::vector<Argument> all = p.arguments();
    all.insert(all.end(), more.begin(), more.end());
    attention.run(all);
  }
};
TL_ON_EVERY_DEVICE(Attention);

TEST_P(Attention, MasksAndLengths) {
  for (const Causal causal : {Causal::none, Causal::top_left, Causal::bottom_right}) {
    expect_right(
        {.head_dim = 64, .options = {.causal = causal}},
        {{2, 16, 8, 2}, {1, 1, 1, 1}, {1, 130, 390, 1}, {1, 300, 129, 1}, {1, 5, 0, 2}, {1, 0, 5, 2}});
  }
}

TEST_P(Attention, KeysThatNoQuerySees) {
  expect_right({.head_dim = 64, .options = {.causal = Causal::bottom_right, .window_left = 100}},
               {{1, 8, 327, 2}});
  for (const int32_t offset : {-500, -3, 150, 500}) {
    expect_right(
        {.head_dim = 64, .options = {.causal = Causal::top_left, .offset = offset, .window_left = 20}},
        {{1, 8, 327, 1}});
  }
  AttentionConfig config{.head_dim = 64};
  config.hooks.mask = [](const Position& at) { return at.key > 130 || at.key % 7 == at.query; };
  AttentionProblem p(config, {1, 5, 500, 1});
  p.model_hooks({}, [](const Index& at) { return at[3] > 130 || at[3] % 7 == at[2]; });
  compile(kernels::attention(config)).run(p.arguments());
  p.expect_right();
}

TEST_P(Attention, SmallBlocksForShortCausalSequences) {
  for (const int64_t dim : {5, 64}) {
    expect_right({.head_dim = dim,
                  .options = {.causal = Causal::bottom_right, .window_left = 70},
                  .short_sequences = true},
                 {{2, 200, 330, 2}, {1, 130, 65, 1}});
  }
  expect_right({.head_dim = 64, .options = {.causal = Causal::top_left}, .short_sequences = true},
               {on_gpu() ? AttentionShape{16, 1024, 1024, 4} : AttentionShape{1, 300, 300, 1}});
}

TEST_P(Attention, HeadDimensionsAndTypes) {
  expect_right({.head_dim = 128}, {{1, 140, 300, 2}});
  expect_right({.dtype = bf16, .head_dim = 128, .options = {.causal = Causal::bottom_right}},
               {{1, 260, 260, 1}});
  expect_right({.head_dim = 256, .options = {.causal = Causal::top_left}}, {{1, 150, 150, 1}});
  expect_right({.head_dim = 192, .value_dim = 128}, {{1, 130, 260, 1}});
  for (const int64_t dim : {5, 40, 80, 200}) expect_right({.head_dim = dim}, {{1, 20, 140, 2}});
}

TEST_P(Attention, ManyTiles) {
  const AttentionShape shape = on_gpu() ? AttentionShape{4, 4096, 4096, 16} : AttentionShape{2, 256, 256, 3};
  for (const Causal causal : {Causal::none, Causal::top_left})
    expect_right({.head_dim = on_gpu() ? 128 : 64, .options = {.causal = causal}}, {shape});
}

TEST_P(Attention, EachOptionAtFullSize) {
  if (!on_gpu()) GTEST_SKIP() << "too slow on a CPU";
  const std::vector<AttentionConfig> configs = {
      {.arguments = {.bias = f16}},
      {.options = {.causal = Causal::top_left, .alibi = Alibi::distance}},
      {.options = {.causal = Causal::top_left, .softcap = 30}},
      {.options = {.causal = Causal::top_left, .window_left = 1023}},
      {.options = {.dropout = 0.1, .seed = 7}},
      {.options = {.causal = Causal::bottom_right}, .arguments = {.cu_seqlens = true}},
      {.arguments = {.key_mask = boolean}},
      {.options = {.layout = HeadLayout::bs3nh}}};
  for (const AttentionConfig& config : configs) expect_right(config, {{4, 4096, 4096, 16, 16, 1, 16}});
  expect_right({.arguments = {.grouped_heads = true}}, {{4, 4096, 4096, 16, 4}});
}

// Those that TVM tests its attention with.
TEST_P(Attention, ReferenceCases) {
  const int64_t heads = GetParam() == Device::sim ? 2 : 32;
  expect_right({.head_dim = 8,
                .value_dim = 16,
                .out_dtype = f32,
                .options = {.scale = 0.5},
                .arguments = {.bias = f16}},
               {{4, 16, 8, heads, heads, 4, heads}});
  for (const bool per_query : {true, false}) {
    expect_right({.dtype = f32,
                  .head_dim = 8,
                  .value_dim = 16,
                  .arguments = {.bias = f32, .bias_per_query = per_query}},
                 {{4, 16, 8, heads, heads, 1, 1},
                  {4, 16, 8, heads, heads, 4, 1},
                  {4, 16, 8, heads, heads, 1, heads},
                  {4, 16, 8, heads, heads, 4, heads}});
  }
  for (const double scale : {0.01, 1e-8, -0.5, 1.23})
    expect_right({.dtype = f32, .head_dim = 8, .value_dim = 16, .options = {.scale = scale}},
                 {{4, 16, 8, heads}});
  for (const DType dtype : {f16, f32}) {
    expect_right({.dtype = dtype, .head_dim = 4}, {{heads, 8, 8, heads / 2}});
    expect_right({.dtype = dtype, .head_dim = 256}, {{2, 8, 8, std::max<int64_t>(heads / 4, 1)}});
  }
  for (const Causal causal : {Causal::top_left, Causal::bottom_right})
    expect_right({.head_dim = 8, .value_dim = 16, .options = {.causal = causal}},
                 {{2, 16, 8, 4}, {2, 8, 16, 4}});
}

TEST_P(Attention, SeededCombinations) {
  const auto try_seed = [](int64_t seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const auto [config, shape] = draw_attention(seed);
    EXPECT_EQ(error_of([&] { expect_right(config, {shape}, seed); }), "no error")
        << AttentionProblem(config, shape, seed).describe();
  };
  // For a GPU, NVRTC takes seconds over each.
  on_all_cores(static_cast<int64_t>(seeded_count(40)), try_seed);
}

TEST_P(Attention, DropoutDoesNotDependOnTiles) {
  for (const auto& [block_m, block_n] : {std::pair(64, 32), std::pair(48, 24), std::pair(128, 128)})
    expect_right({.head_dim = 32,
                  .options = {.dropout = 0.3, .seed = ~uint64_t{5}, .philox_offset = ~0U},
                  .block_m = block_m,
                  .block_n = block_n},
                 {{2, 70, 90, 2}});
}

TEST_P(Attention, AlibiForAnyHeadCount) {
  expect_right({.head_dim = 16, .options = {.alibi = Alibi::distance}},
               {{1, 4, 30, 1}, {1, 4, 30, 6}, {1, 4, 30, 8}, {1, 4, 30, 13}});
}

TEST_P(Attention, NumbersAtLaunch) {
  const AttentionConfig config{
      .head_dim = 32, .options = {.offset = 0, .window_left = 1, .window_right = 1, .any_scale = true}};
  const CompiledProgram attention = compile(kernels::attention(config));
  for (const auto& [offset, left, right, scale] :
       {std::tuple(0, -1, 5, -0.5), std::tuple(-200, 40, -1, 0.0), std::tuple(INT32_MAX, INT32_MAX, 0, 1e-8),
        std::tuple(INT32_MIN, 0, INT32_MAX, 1.23), std::tuple(INT32_MAX, 3, 3, 1.0)}) {
    const AttentionProblem p(
        {.head_dim = 32,
         .options = {.offset = offset, .window_left = left, .window_right = right, .scale = scale}},
        {1, 140, 300, 1});
    run(attention, p, {{"offset", offset}, {"window_left", left}, {"window_right", right}, {"scale", scale}});
    p.expect_right();
  }
}

TEST_P(Attention, ThePositiveFormRefusesOtherScales) {
  const AttentionConfig config{.head_dim = 64, .options = {.scale = 1e-8}};
  const CompiledProgram attention = compile(kernels::attention(config));
  const AttentionProblem p(config, {1, 9, 20, 1});
  attention.run(p.arguments());
  p.expect_right();
  for (const double scale : {-0.5, 0.0})
    EXPECT_TRUE(contains(error_of([&] { run(attention, p, {{"scale", scale}}); }), "any_scale"));
}

TEST_P(Attention, UsersFunctions) {
  const AttentionConfig config{
      .head_dim = 32,
      .arguments = {.probs = true},
      .hooks = {
          .declare = [](Kernel& k) { return std::vector{k.input("document", i32, {k.dims("tokens")})}; },
          .score = [](const Expr& score, const Position& at) { return score * (at.head + 1) + at.batch; },
          .mask =
              [](const Position& at) {
                return at.tensors[0](at.query) == at.tensors[0](at.key) && at.key != at.head + at.batch;
              }},
      .block_m = 64,
      .block_n = 32};
  const HostTensor document(i32, {200});
  for (int64_t i = 0; i < 200; ++i) document.set({i}, i < 70 || i > 180 ? 0 : 1);
  AttentionProblem p(config, {2, 200, 200, 2});
  p.model_hooks(
      [](double score, const Index& at) {
        return (score * static_cast<double>(at[1] + 1)) + static_cast<double>(at[0]);
      },
      [&](const Index& at) {
        return document.get({at[2]}) == document.get({at[3]}) && at[3] != at[0] + at[1];
      });
  run(compile(kernels::attention(config)), p, {{"document", document}});
  p.expect_right();
}

// A block that was visited would let its NaN through.
TEST_P(Attention, SkipsBlocksThatTheUsersMaskHides) {
  for (const int64_t keys : {640, 16 * 600}) {
    const AttentionConfig config{
        .head_dim = 16,
        .hooks = {.mask = [=](const Position& at) { return at.key < 5 || at.key >= keys - 50; },
                  .mask_per_batch = false,
                  .mask_per_head = false},
        .block_m = 64,
        .block_n = 16};
    AttentionProblem p(config, {2, 20, keys, 2});
    p.model_hooks({}, [=](const Index& at) { return at[3] < 5 || at[3] >= keys - 50; });
    p["v"].slice(1, 96, keys - 192).poison();
    compile(kernels::attention(config)).run(p.arguments());
    p.expect_right();
  }
}

// Plain PyTorch keeps the scores, the weights and the result in the type of the inputs.
std::vector<double> unfused(const AttentionProblem& p, DType dtype, int64_t length, int64_t dim) {
  const auto rounded = [&](const std::vector<double>& values) {
    return HostTensor(dtype, {std::ssize(values)}, values).values();
  };
  const auto [q, k, v] = std::array{p["q"].values(), p["k"].values(), p["v"].values()};
  std::vector<double> o(length * dim);
  for (int64_t i = 0; i < length; ++i) {
    std::vector<double> weights(length);
    for (int64_t j = 0; j < length; ++j)
      weights[j] = std::inner_product(&q[i * dim], &q[i * dim] + dim, &k[j * dim], 0.0) / std::sqrt(dim);
    weights = rounded(weights);
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight);
    for (double& weight : weights) weight /= sum;
    weights = rounded(weights);
    for (int64_t at = 0; at < length * dim; ++at) o[(i * dim) + (at % dim)] += weights[at / dim] * v[at];
  }
  return rounded(o);
}

TEST_P(Attention, ErrsAtMostTwiceAsMuchAsAnUnfusedForm) {
  for (const DType dtype : {f16, bf16}) {
    const AttentionConfig config{.dtype = dtype, .head_dim = 64};
    const AttentionProblem p(config, {1, 300, 300, 1});
    compile(kernels::attention(config)).run(p.arguments());
    const std::vector<double> exact = unfused(p, f32, 300, 64);
    const auto worst = [&](const std::vector<double>& got) {
      return std::inner_product(
          got.begin(), got.end(), exact.begin(), 0.0, [](double a, double b) { return std::max(a, b); },
          [](double a, double b) { return std::abs(a - b); });
    };
    p.expect_right();
    EXPECT_LE(worst(p["o"].values()), 2 * worst(unfused(p, dtype, 300, 64)));
  }
}

TEST_P(Attention, ExtremeScores) {
  const AttentionConfig config{.head_dim = 64};
  const CompiledProgram attention = compile(kernels::attention(config));
  // From scores of -80,000 to nearly the largest that f16 inputs can make, of both signs.
  for (const double size : {-100.0, -3001.0, 9000.0, -30000.0, 30000.0}) {
    const AttentionProblem p(config, {1, 3, 300, 1});
    p["q"].fill(size);
    p["k"].fill(std::abs(size));
    p["k"].slice(1, 200, 1).fill(std::abs(size) * (size < 0 ? 0.9 : 1.1));
    attention.run(p.arguments());
    p.expect_right();
  }
}

TEST_P(Attention, OnlyAnInfiniteBiasHidesAKey) {
  const AttentionConfig config{.head_dim = 16, .arguments = {.bias = f32, .probs = true}};
  const AttentionProblem p(config, {1, 4, 272, 1});
  p["bias"].slice(2, 0, 1).fill(-infinity);
  p["bias"].slice(2, 1, 1).fill(-FLT_MAX);
  p["bias"].slice(2, 2, 1).slice(3, 0, 200).fill(-FLT_MAX);
  p["bias"].slice(2, 3, 1).slice(3, 0, 200).fill(-infinity);
  compile(kernels::attention(config)).run(p.arguments());
  p.expect_right();
}

TEST_P(Attention, IgnoresMemoryBeyondTheKeys) {
  const AttentionConfig config{.head_dim = 64};
  const AttentionProblem p(config, {2, 7, 70, 1});
  const HostTensor keys(f16, {2, 128, 1, 64});
  const HostTensor values(f16, {2, 128, 1, 64});
  keys.slice(1, 0, 70).assign(p["k"].values());
  values.slice(1, 0, 70).assign(p["v"].values());
  compile(kernels::attention(config))
      .run({p["q"], keys.slice(1, 0, 70), values.slice(1, 0, 70), p["o"], p["lse"]});
  p.expect_right();
}

// The simulator would report an access outside the tensors first.
TEST_P(Attention, RefusesCorruptLengths) {
  const AttentionConfig config{.head_dim = 16, .arguments = {.cu_seqlens = true}};
  const CompiledProgram attention = compile(kernels::attention(config));
  for (const std::string name : {"cu_seqlens_q", "cu_seqlens_k"}) {
    for (const auto& [at, value] : {std::pair(0, 1), std::pair(1, -1), std::pair(2, INT32_MIN),
                                    std::pair(1, INT32_MAX), std::pair(3, 1000)}) {
      const AttentionProblem p(config, {3, 150, 150, 1});
      p[name].set({at}, value);
      EXPECT_TRUE(
          contains(error_of([&] { attention.run(p.arguments()); }), "'" + name + "' must start at 0"));
    }
  }
  const AttentionConfig padded{.head_dim = 16, .arguments = {.key_lengths = true}};
  const AttentionProblem p(padded, {1, 5, 9, 1});
  p["key_lengths"].fill(10);
  EXPECT_TRUE(
      contains(error_of([&] { compile(kernels::attention(padded)).run(p.arguments()); }), "'key_lengths'"));
}

TEST_P(Attention, MoreThan65535Heads) {
  if (!on_gpu()) GTEST_SKIP() << "too slow on a CPU";
  expect_right({.head_dim = 64}, {{1, 1, 2, 70'000}, {70'000, 1, 2, 1}});
}

TEST_P(Attention, MergesInEitherBase) {
  for (const auto base : {kernels::LogBase::e, kernels::LogBase::two}) {
    const AttentionConfig config{.head_dim = 64, .options = {.base = base}};
    const CompiledProgram attention = compile(kernels::attention(config));
    std::vector<HostTensor> states;
    for (const int64_t keys : {3, 1}) {
      const AttentionProblem p(config, {1, 1, keys, 1});
      p["q"].fill(0);
      p["v"].fill(keys == 1 ? 1 : 0);
      attention.run(p.arguments());
      states.push_back(HostTensor(f16, {1, 1, 64}, p["o"].values()));
      states.push_back(HostTensor(f32, {1, 1}, p["lse"].values()));
    }
    const HostTensor v(f16, {1, 1, 64});
    const HostTensor s(f32, {1, 1});
    compile(kernels::merge_state(base, {.head_dim = 64}))
        .run({states[0], states[1], states[2], states[3], v, s});
    EXPECT_EQ(v.values(), std::vector<double>(64, 0.25));
    EXPECT_NEAR(s.get({0, 0}), base == kernels::LogBase::e ? std::log(4) : 2, 1e-5);
  }
}

TEST(AttentionCall, PicksItsConfigurationFromTheTensors) {
  for (uint64_t seed = 100; seed < 130; ++seed) {
    const auto [config, shape] = draw_attention(seed);
    const AttentionProblem p(config, shape, seed);
    const kernels::AttentionTensors more = {
        p.find("lse"),          p.find("cu_seqlens_q"), p.find("cu_seqlens_k"),
        p.find("bias"),         p.find("key_mask"),     p.find("key_lengths"),
        p.find("alibi_slopes"), p.find("keep"),         p.find("probs")};
    if (p.find("qkv"))
      kernels::attention_packed(p["qkv"], p["o"], config.options, more, {.device = Device::ref});
    else
      kernels::attention(p["q"], p["k"], p["v"], p["o"], config.options, more, {.device = Device::ref});
    p.expect_right();
  }
}

TEST(AttentionCall, NamesWhatIsWrong) {
  const auto tensor = [](int64_t heads, int64_t dim = 8) {
    return HostTensor::random(f16, {2, 4, heads, dim}, 1);
  };
  const auto error = [&](const TensorView& k, const TensorView& v, const kernels::AttentionOptions& options,
                         const kernels::AttentionTensors& more) {
    return error_of(
        [&] { kernels::attention(tensor(6), k, v, tensor(6), options, more, {.device = Device::ref}); });
  };
  const HostTensor good = tensor(6);
  EXPECT_EQ(error(tensor(3), tensor(3), {}, {}), "no error");
  EXPECT_TRUE(
      contains(error(tensor(4), tensor(4), {}, {}), "the heads of 'k' and 'v' must divide those of 'q'"));
  EXPECT_TRUE(contains(error(tensor(0), tensor(0), {}, {}), "must divide"));
  EXPECT_TRUE(contains(error(tensor(6, 16), good, {}, {}), "'k'"));
  EXPECT_TRUE(contains(error(good, tensor(3), {}, {}), "'v'"));
  EXPECT_TRUE(contains(error(good, tensor(6, 600), {}, {}), "value_dim must be from 1 to 512, not 600"));
  EXPECT_TRUE(contains(error(good, HostTensor(f16, {2, 4, 8}), {}, {}),
                       "'v' is f16[2, 4, 8]; expected 4 dimensions"));
  EXPECT_TRUE(
      contains(error(good, good, {}, {.bias = HostTensor(f16, {1, 3, 4, 4})}), "'bias' must have one batch"));
  EXPECT_TRUE(contains(error(good, good, {}, {.bias = HostTensor(f16, {1, 1, 2, 4})}), "'bias'"));
  EXPECT_TRUE(
      contains(error(good, good, {}, {.bias = HostTensor(boolean, {1, 1, 4, 4})}), "goes in 'key_mask'"));
  EXPECT_TRUE(contains(error(good, good, {}, {.key_mask = HostTensor(f32, {2, 4})}), "go in 'bias'"));
  EXPECT_TRUE(contains(error(good, good, {.dropout = 1}, {}), "dropout must be"));
  EXPECT_TRUE(contains(error(good, good, {.softcap = NAN}, {}), "softcap must be"));
  EXPECT_TRUE(contains(error(good, good, {.window_left = -2}, {}), "window_left"));
  EXPECT_TRUE(contains(error(good, good, {.scale = infinity}, {}), "scale must be"));
  EXPECT_TRUE(contains(error(good, good, {.layout = HeadLayout::bs3nh}, {}), "attention_packed"));
}

}  // namespace
}  // namespace tl::test
