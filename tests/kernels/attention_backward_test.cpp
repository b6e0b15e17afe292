// attention_backward: attention's options one by one and in seeded combinations, and its hard cases.
#include <cfloat>
#include <numeric>

#include "tests/kernels/attention_problem.h"
#include "tests/kernels/calls.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::AttentionBackwardConfig;
using kernels::Causal;
using kernels::Position;

class AttentionBackward : public Calling {
 protected:
  using Change = std::function<void(AttentionProblem&)>;

  static AttentionProblem solved(const AttentionBackwardConfig& config, const AttentionShape& shape,
                                 uint64_t seed = 1, const Change& change = {}) {
    AttentionProblem problem(config.attention, shape, seed);
    if (change) change(problem);
    const Device forward = shape.batch * shape.heads > 1000 ? GetParam() : Device::ref;
    CompiledProgram(kernels::attention(config.attention), {.device = forward}).run(problem.arguments());
    problem.add_gradients(config);
    return problem;
  }
  static void expect_right(const AttentionBackwardConfig& config, const std::vector<AttentionShape>& shapes,
                           uint64_t seed = 1, const Change& change = {}) {
    const CompiledProgram backward = compile(kernels::attention_backward(config));
    for (const AttentionShape& shape : shapes) {
      const AttentionProblem problem = solved(config, shape, seed++, change);
      backward.run(problem.arguments());
      problem.expect_right_gradients();
    }
  }
};
TL_ON_EVERY_DEVICE(AttentionBackward);

TEST_P(AttentionBackward, MasksAndLengths) {
  on_all_cores(6, [](int64_t form) {
    const Causal causal = std::array{Causal::none, Causal::top_left, Causal::bottom_right}.at(form / 2);
    expect_right(
        {.attention = {.head_dim = 64, .options = {.causal = causal}}, .deterministic = form % 2 == 1},
        {{2, 16, 8, 2}, {1, 1, 1, 1}, {1, 130, 260, 1}, {1, 270, 129, 1}, {1, 5, 0, 2}, {1, 0, 5, 2}});
  });
}

// They hold NaN, and lie in the band of the rows that follow the last query in its tile.
TEST_P(AttentionBackward, KeysThatNoQuerySeesLeaveTheBiasAlone) {
  expect_right({.attention = {.head_dim = 16,
                              .options = {.causal = Causal::top_left},
                              .arguments = {.bias = f32, .bias_per_query = false}},
                .d_bias = true},
               {{1, 7, 40, 1}});
}

// Under the mask, most queries see nothing. The program must also serve more keys than it was made for.
TEST_P(AttentionBackward, FewKeys) {
  on_all_cores(4, [](int64_t form) {
    expect_right({.attention = {.head_dim = form < 2 ? 40 : 128,
                                .options = {.causal = form % 2 == 0 ? Causal::none : Causal::bottom_right},
                                .arguments = {.grouped_heads = true,
                                              .cu_seqlens = form == 1,
                                              .key_lengths = form == 3}},
                  .few_keys = true},
                 {{2, 700, 77, 2, 1}, {1, 300, 129, 1, 1}, {1, 5, 0, 2, 2}, {1, 0, 5, 2, 2}});
  });
}

TEST_P(AttentionBackward, MoreThan65535Heads) {
  if (!on_gpu()) GTEST_SKIP() << "too slow on a CPU";
  expect_right({{.head_dim = 16}}, {{1, 1, 2, 70'000}, {70'000, 1, 2, 1}});
}

TEST_P(AttentionBackward, HeadDimensionsAndTypes) {
  for (const bool deterministic : {false, true})
    expect_right({.attention = {.head_dim = 128}, .deterministic = deterministic}, {{1, 200, 140, 2}});
  for (const bool deterministic : {false, true}) {
    expect_right({.attention = {.options = {.causal = Causal::top_left, .dropout = 0.2},
                                .arguments = {.grouped_heads = true}},
                  .deterministic = deterministic},
                 {{1, 150, 150, 6, 2}});
  }
  expect_right({{.dtype = bf16, .head_dim = 256, .options = {.causal = Causal::top_left}}},
               {{1, 150, 150, 1}});
  expect_right({{.head_dim = 192, .value_dim = 128, .out_dtype = f32}, f32}, {{1, 70, 140, 1}});
  expect_right({{.dtype = f32, .head_dim = 256}}, {{1, 40, 40, 1}});
  for (const int64_t dim : {5, 80}) expect_right({{.head_dim = dim}}, {{1, 20, 140, 2}});
}

TEST_P(AttentionBackward, EveryBroadcastOfTheBias) {
  for (const bool per_query : {true, false}) {
    expect_right(
        {.attention = {.head_dim = 16, .arguments = {.bias = f32, .bias_per_query = per_query}},
         .d_bias = true},
        {{2, 70, 72, 3, 3, 1, 1}, {2, 70, 72, 3, 3, 2, 1}, {2, 70, 72, 3, 3, 1, 3}, {2, 70, 72, 3, 3, 2, 3}});
  }
}

TEST_P(AttentionBackward, SeededCombinations) {
  on_all_cores(static_cast<int64_t>(seeded_count(16)), [](uint64_t seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const auto [attention, shape] = draw_attention(seed);
    Draw draw(seed);
    AttentionBackwardConfig config{.attention = attention,
                                   .gradient_dtype = draw.among({attention.dtype, attention.dtype, f32}),
                                   .d_lse = draw.flag(),
                                   .d_bias = attention.arguments.bias.has_value(),
                                   .deterministic = draw.between(0, 3) == 0};
    config.attention.arguments.lse = true;
    config.few_keys = draw.between(0, 2) == 0;
    EXPECT_EQ(error_of([&] { expect_right(config, {shape}, seed); }), "no error")
        << AttentionProblem(attention, shape, seed).describe();
  });
}

TEST_P(AttentionBackward, AHooksDerivativeIsFoundOrGiven) {
  AttentionBackwardConfig config{.attention = {.head_dim = 32, .arguments = {.bias = f16}}, .d_bias = true};
  kernels::AttentionHooks& hooks = config.attention.hooks;
  hooks.score = [](const Expr& score, const Position& at) { return sin(score) * (1 + at.head); };
  hooks.mask = [](const Position& at) { return at.query / 50 == at.key / 60; };
  const auto model = [](AttentionProblem& problem) {
    problem.model_hooks(
        [](double score, const auto& at) { return std::sin(score) * static_cast<double>(1 + at[1]); },
        [](const auto& at) { return at[2] / 50 == at[3] / 60; });
  };
  expect_right(config, {{1, 200, 150, 2}}, 1, model);
  hooks.score = [](const Expr& score, const Position& at) {
    return bitcast(f32, bitcast(i32, sin(score)) | 1) * (1 + at.head);
  };
  EXPECT_TRUE(
      contains(error_of([&] { kernels::attention_backward(config); }), "'bitcast' has no derivative"));
  hooks.score_slope = [](const Expr& score, const Position& at) { return cos(score) * (1 + at.head); };
  expect_right(config, {{1, 200, 150, 2}}, 1, model);
}

// Some blocks are hidden, some full and some mixed, and that differs among the heads of a group.
TEST_P(AttentionBackward, AMaskSkipsBlocksInBothDirections) {
  for (const bool deterministic : {false, true}) {
    AttentionBackwardConfig config{.attention = {.head_dim = 64, .arguments = {.grouped_heads = true}},
                                   .deterministic = deterministic};
    config.attention.hooks.score = [](const Expr& score, const Position& at) {
      return score + 0.01 * at.key;
    };
    config.attention.hooks.mask = [](const Position& at) {
      return (at.query + 128 * at.head) / 300 == at.key / 260;
    };
    expect_right(config, {{1, 500, 520, 2, 1}}, 1, [](AttentionProblem& problem) {
      problem.model_hooks(
          [](double score, const auto& at) { return score + 0.01 * static_cast<double>(at[3]); },
          [](const auto& at) { return (at[2] + 128 * at[1]) / 300 == at[3] / 260; });
    });
  }
}

TEST_P(AttentionBackward, OneVeryNegativeScore) {
  for (const bool deterministic : {false, true}) {
    const AttentionBackwardConfig config{.attention = {.head_dim = 64}, .deterministic = deterministic};
    const AttentionProblem p = solved(config, {1, 1, 1, 1}, 1, [](AttentionProblem& problem) {
      problem["q"].fill(90);
      problem["k"].fill(-90);
    });
    compile(kernels::attention_backward(config)).run(p.arguments());
    EXPECT_TRUE(close(p["d_v"], p["d_o"], 0, 0x1p-7));
    // What is left is the rounding of o, times 90.
    const HostTensor zeros(f32, {64}, std::vector<double>(64));
    EXPECT_TRUE(close(p["d_q"], zeros, 1e-2, 0));
    EXPECT_TRUE(close(p["d_k"], zeros, 1e-2, 0));
  }
}

TEST_P(AttentionBackward, OneHugeScore) {
  for (const bool deterministic : {false, true}) {
    const AttentionBackwardConfig config{.attention = {.head_dim = 128}, .deterministic = deterministic};
    const AttentionProblem p = solved(config, {1, 1, 1, 1}, 1, [](AttentionProblem& problem) {
      for (const char* name : {"q", "k"}) problem[name].fill(4000);
    });
    compile(kernels::attention_backward(config)).run(p.arguments());
    EXPECT_EQ(p["d_v"].values(), p["d_o"].values());
  }
}

// Each query's weights add up to 1, so those of all keys make the sum of d_o.
TEST_P(AttentionBackward, HugeRandomScores) {
  for (const bool deterministic : {false, true}) {
    const AttentionBackwardConfig config{
        .attention = {.dtype = bf16, .head_dim = 64, .options = {.causal = Causal::top_left}},
        .gradient_dtype = f32,
        .deterministic = deterministic};
    const CompiledProgram backward = compile(kernels::attention_backward(config));
    for (const double size : {32.0, 2048.0, 32768.0, 0x1p40}) {
      const AttentionProblem p = solved(config, {1, 200, 200, 1}, 1, [&](AttentionProblem& problem) {
        // The first tile of queries keeps some small scores.
        transform(problem["q"].slice(1, 20, 180), size, 0);
        transform(problem["k"], size, 0);
      });
      p["d_o"].fill(1);
      backward.run(p.arguments());
      const std::vector<double> d_v = p["d_v"].slice(3, 0, 1).values();
      EXPECT_NEAR(std::reduce(d_v.begin(), d_v.end()), 200, 0.1) << size;
      for (const char* name : {"d_q", "d_k"})
        EXPECT_TRUE(std::ranges::all_of(p[name].values(), [](double value) { return std::isfinite(value); }))
            << size;
    }
  }
}

// As one rank of a ring has them: lse is of more keys than the call is given.
TEST_P(AttentionBackward, HugeScoresOfAPartOfTheKeys) {
  const AttentionBackwardConfig config{.attention = {.head_dim = 16}, .gradient_dtype = f32};
  const AttentionProblem p = solved(config, {1, 1, 1, 1}, 1, [](AttentionProblem& problem) {
    for (const char* name : {"q", "k"}) problem[name].fill(16);
  });
  transform(p["lse"], 1, std::log(4.0));
  compile(kernels::attention_backward(config)).run(p.arguments());
  transform(p["d_o"], 0.25, 0);
  EXPECT_TRUE(close(p["d_v"], p["d_o"], 1e-6, 0x1p-9));
}

TEST_P(AttentionBackward, KeysThatNoQuerySees) {
  for (const bool deterministic : {false, true}) {
    expect_right(
        {.attention = {.head_dim = 64, .options = {.causal = Causal::bottom_right, .window_left = 100}},
         .deterministic = deterministic},
        {{1, 8, 327, 2}});
    for (const bool cu_seqlens : {false, true}) {
      AttentionBackwardConfig config{
          .attention = {.head_dim = 32, .arguments = {.grouped_heads = true, .cu_seqlens = cu_seqlens}},
          .deterministic = deterministic};
      config.attention.hooks.mask = [](const Position& at) {
        return at.key > 130 || (at.key % 5 == at.head && at.query % 70 == at.batch);
      };
      const AttentionProblem p = solved(config, {2, 150, 400, 4, 2}, 3, [](AttentionProblem& problem) {
        problem.model_hooks(
            {}, [](const auto& at) { return at[3] > 130 || (at[3] % 5 == at[1] && at[2] % 70 == at[0]); });
      });
      compile(kernels::attention_backward(config)).run(p.arguments());
      p.expect_right();
      p.expect_right_gradients();
    }
  }
}

// Such a bias leaves a row's weights equal, and no trace of their number in lse.
TEST_P(AttentionBackward, BiasThatStandsForAMask) {
  for (const auto& [lowest, deterministic] : {std::pair(-1e9, true), {-1e9, false}, {-FLT_MAX, false}}) {
    const AttentionBackwardConfig config{.attention = {.head_dim = 16, .arguments = {.bias = f32}},
                                         .deterministic = deterministic};
    const AttentionProblem p =
        solved(config, {1, 1, 50, 1}, 1, [&](AttentionProblem& problem) { problem["bias"].fill(lowest); });
    compile(kernels::attention_backward(config)).run(p.arguments());
    transform(p["d_o"], 1.0 / 50, 0);
    for (const int64_t key : {0, 49}) EXPECT_TRUE(close(p["d_v"].slice(1, key, 1), p["d_o"], 1e-6, 0x1p-8));
  }
}

TEST_P(AttentionBackward, OneCallWithASeedInATensor) {
  const kernels::AttentionOptions options{
      .causal = Causal::top_left, .scale = 0.2, .dropout = 0.25, .seed = 12345};
  const AttentionProblem p =
      solved({.attention = {.head_dim = 32, .options = options, .arguments = {.grouped_heads = true}},
              .d_lse = true},
             {2, 40, 50, 4, 2});
  kernels::AttentionOptions unseeded = options;
  unseeded.seed = 0;
  const HostTensor seed(i64, {1}, {12345});
  kernels::attention_backward(in(p["q"]), in(p["k"]), in(p["v"]), in(p["o"]),
                              {in(p["d_o"]), out(p["d_q"]), out(p["d_k"]), out(p["d_v"]), in(p["d_lse"])},
                              unseeded, {.lse = in(p["lse"]), .seed_tensor = in(seed)}, here());
  fetch();
  p.expect_right_gradients();
}

TEST(AttentionBackwardMemory, IsLinearInTheLength) {
  for (const bool deterministic : {false, true}) {
    const CompiledProgram program(kernels::attention_backward({.deterministic = deterministic}),
                                  {.device = Device::ref});
    const auto elements = [&](int64_t length) {
      const Shapes shapes = program.shapes({{"B", 1}, {"H", 1}, {"Sq", length}, {"Sk", length}});
      int64_t total = 0;
      for (const Signature::TensorEntry& tensor : program.signature().tensors) {
        const std::vector<int64_t>& shape = shapes.tensors.at(tensor.name);
        if (tensor.use == Use::workspace)
          total += std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
      }
      return total;
    };
    for (const int64_t length : {4096, 1 << 20})
      EXPECT_EQ(elements(length), length * (deterministic ? 3 : 131));
  }
}

TEST(AttentionBackwardMisuse, IsNamed) {
  const auto refusal = [](const AttentionBackwardConfig& config) {
    return error_of([&] { kernels::attention_backward(config); });
  };
  EXPECT_TRUE(contains(refusal({{.arguments = {.lse = false}}}), "needs the 'lse'"));
  EXPECT_TRUE(contains(refusal({.d_bias = true}), "'d_bias' needs a 'bias'"));
  EXPECT_TRUE(contains(refusal({.gradient_dtype = bf16}), "gradient_dtype"));
  EXPECT_TRUE(contains(refusal({.step_queries = 48}), "step_queries must divide block_m"));
}

}  // namespace
}  // namespace tl::test
