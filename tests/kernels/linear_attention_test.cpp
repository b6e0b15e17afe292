// linear_attention, its recurrent form and its gradients, against the definition.
#include <cmath>

#include "tests/kernels/linear_problem.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::Gating;
using kernels::LinearAttentionConfig;

constexpr double kBound = 0.005;
constexpr double kGradientBound = 0.008;
constexpr double kGateBound = 0.02;

class LinearAttention : public Calling {
 protected:
  static void expect_within(const LinearProblem& problem, std::initializer_list<const char*> names,
                            double bound) {
    for (const char* name : names) {
      if (!problem.find(name)) continue;
      EXPECT_LT(problem.error(name), bound) << name;
    }
  }
  static void expect_results(const Program& program, const LinearProblem& problem, double bound = kBound) {
    const CompiledProgram compiled = compile(program);
    compiled.run(problem.arguments(compiled));
    expect_within(problem, {"o", "new_state"}, bound);
  }
  static void expect_gradients(const LinearAttentionConfig& config, const LinearProblem& problem,
                               double bound = kGradientBound) {
    const CompiledProgram compiled = compile(kernels::linear_attention_backward(config));
    compiled.run(problem.arguments(compiled));
    expect_within(problem, {"d_q", "d_k", "d_v", "d_beta", "d_bonus", "d_state"}, bound);
    expect_within(problem, {"d_log_decay"}, std::max(kGateBound, bound));
  }
};
TL_ON_EVERY_DEVICE(LinearAttention);

// Retention, Mamba-2, the gated delta rule, GLA, RWKV-6 and KDA.
LinearAttentionConfig member(int64_t number, int64_t dim) {
  return {.key_dim = dim,
          .gating = number == 0  ? Gating::head
                    : number < 3 ? Gating::token
                                 : Gating::channel,
          .beta = number == 2 || number == 5,
          .bonus = number == 4,
          .state_in = true,
          .state_out = true};
}
constexpr int64_t kMembers = 6;

std::pair<LinearAttentionConfig, LinearShape> draw_problem(Draw& draw) {
  const int64_t rule = draw.between(0, 2);
  const LinearAttentionConfig config{
      .dtype = draw.among({bf16, f16}),
      .key_dim = draw.among<int64_t>({16, 24, 64, 72}),
      .value_dim = draw.among<int64_t>({8, 40, 64, 72}),
      .gating = draw.among({Gating::none, Gating::head, Gating::token, Gating::channel}),
      .beta = rule == 1,
      .bonus = rule == 2,
      .grouped_heads = draw.flag(),
      .cu_seqlens = draw.flag(),
      .state_in = draw.flag(),
      .state_out = draw.flag(),
      .index_dtype = draw.among({i32, i64}),
      .segment_tokens = draw.among<int64_t>({0, 64, 128})};
  const auto length = [&] {
    return draw.among<int64_t>({0, 1, 63, 64, 65, draw.between(2, 200), draw.between(130, 300)});
  };
  if (config.cu_seqlens)
    return {config,
            {{length(), draw.between(70, 140), length()},
             2,
             config.grouped_heads ? 1 : 2,
             draw.among({0, 5, 70})}};
  return {config, {std::vector(draw.between(1, 2), length()), 2, config.grouped_heads ? 1 : 2}};
}

TEST_P(LinearAttention, EachMemberOfTheFamily) {
  on_all_cores(kMembers, [](int64_t number) {
    SCOPED_TRACE("member " + std::to_string(number));
    const LinearAttentionConfig config = member(number, 128);
    const LinearProblem problem(config, on_gpu() ? LinearShape{{2200, 2200}, 3} : LinearShape{{150}, 1},
                                number, number == 0 ? Slope::gentle : Slope::mixed);
    expect_results(kernels::linear_attention(config), problem);
    expect_gradients(config, problem);
  });
}

TEST_P(LinearAttention, SeededCombinations) {
  on_all_cores(static_cast<int64_t>(seeded_count(12)), [](uint64_t seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Draw draw(seed);
    const auto drawn = draw_problem(draw);
    const LinearAttentionConfig& config = drawn.first;
    const Slope slope = config.gating == Gating::head
                            ? Slope::gentle
                            : draw.among({Slope::gentle, Slope::steep, Slope::mixed});
    const LinearProblem problem(config, drawn.second, seed, slope);
    EXPECT_EQ(error_of([&] {
                expect_results(kernels::linear_attention(config), problem);
                expect_results(kernels::linear_attention_recurrent(config), problem);
                expect_gradients(config, problem);
              }),
              "no error");
  });
}

TEST_P(LinearAttention, NearlyParallelKeys) {
  on_all_cores(2, [](int64_t form) {
    const LinearAttentionConfig config = member(form == 0 ? 2 : 5, 64);
    for (const double spread : {0.0, 0.05}) {
      const LinearProblem problem(config, {{192}, 1}, 1, Slope::gentle, spread);
      expect_results(kernels::linear_attention(config), problem);
      expect_gradients(config, problem, 0.03);
    }
  });
}

TEST_P(LinearAttention, HeadsOf256) {
  on_all_cores(3, [](int64_t form) {
    LinearAttentionConfig config = member(form == 0 ? 0 : 3 + form, 256);
    config.dtype = config.bonus ? f16 : bf16;
    config.value_dim = 64;
    config.segment_tokens = 64;
    const LinearProblem problem(config, {{100}, 1}, 1);
    expect_results(kernels::linear_attention(config), problem);
    expect_gradients(config, problem);
  });
}

TEST_P(LinearAttention, ScoresAndStatesMayLeaveTheRangeOfF16) {
  LinearAttentionConfig config = member(1, 32);
  config.dtype = f16;
  const LinearProblem problem(config, {{130}, 1}, 1);
  transform(problem["k"], 3000, 0);
  transform(problem["v"], 3000, 0);
  transform(problem["q"], 0x1p-14, 0);
  expect_results(kernels::linear_attention(config), problem, 0.001);
}

TEST_P(LinearAttention, RecurrentFormUpdatesStatesInPlace) {
  LinearAttentionConfig config = member(5, 32);
  config.dtype = f32;
  const LinearProblem problem(config, {{2, 2}, 2}, 1);
  const std::vector<double> given = problem["state"].values();
  const auto size = std::ssize(given) / 2;
  std::vector<double> pool(3 * size, 7);
  std::copy_n(given.begin(), size, pool.begin() + 2 * size);
  std::copy_n(given.begin() + size, size, pool.begin());
  const HostTensor states(f32, {3, 2, 32, 32}, pool);
  kernels::linear_attention_recurrent(in(problem["q"]), in(problem["k"]), in(problem["v"]), out(problem["o"]),
                                      {.log_decay = in(problem["log_decay"]),
                                       .beta = in(problem["beta"]),
                                       .states = inout(states),
                                       .state_indices = in(HostTensor(i32, {2}, {2, 0}))},
                                      here());
  fetch();
  pool = states.values();
  EXPECT_EQ(std::count(pool.begin() + size, pool.begin() + 2 * size, 7), size);
  std::vector<double> updated(pool.begin() + 2 * size, pool.end());
  updated.insert(updated.end(), pool.begin(), pool.begin() + size);
  problem["new_state"].assign(updated);
  expect_within(problem, {"o", "new_state"}, 1e-6);
}

TEST_P(LinearAttention, WrongStateIndicesChangeNoState) {
  const LinearAttentionConfig config{.key_dim = 16, .state_indices = true};
  const LinearProblem problem(config, {{1, 1}, 1}, 1);
  const CompiledProgram step = compile(kernels::linear_attention_recurrent(config));
  const HostTensor states = HostTensor::random(f32, {3, 1, 16, 16}, 1);
  const std::vector<double> before = states.values();
  for (const std::vector<double>& indices : {std::vector{0.0, 3.0}, {-2, 1}, {1, 1}, {-1, -1}}) {
    const HostTensor chosen(i32, {2}, indices);
    std::vector<Argument> arguments = problem.arguments(step);
    arguments.insert(arguments.end(), {{"states", states}, {"state_indices", chosen}});
    EXPECT_TRUE(
        contains(error_of([&] { step.run(arguments); }), indices[0] == -1 ? "no error" : "'state_indices'"));
    EXPECT_EQ(states.values(), before);
  }
}

TEST_P(LinearAttention, RefusesPositiveGatesAndWrongBounds) {
  for (const Gating gating : {Gating::token, Gating::channel}) {
    const LinearAttentionConfig config{.key_dim = 16, .gating = gating, .cu_seqlens = true};
    for (const Program& program :
         {kernels::linear_attention(config), kernels::linear_attention_recurrent(config)}) {
      const CompiledProgram compiled = compile(program);
      for (const auto& [name, wrong] :
           {std::pair("log_decay", 1e-3), {"log_decay", NAN}, {"cu_seqlens", -1}, {"cu_seqlens", 2e9}}) {
        const LinearProblem problem(config, {{70, 3}, 1}, 1);
        std::vector<double> values = problem[name].values();
        values.back() = wrong;
        problem[name].assign(values);
        EXPECT_TRUE(contains(error_of([&] { compiled.run(problem.arguments(compiled)); }),
                             std::string("'") + name + "'"))
            << name << ' ' << wrong;
      }
    }
  }
}

TEST(LinearAttentionCall, PicksItsConfigurationFromTheTensors) {
  for (uint64_t seed = 100; seed < 108; ++seed) {
    Draw draw(seed);
    const auto [config, shape] = draw_problem(draw);
    const LinearProblem p(config, shape, seed);
    const kernels::LinearAttentionOptions options{.log_decay = p.find("log_decay"),
                                                  .beta = p.find("beta"),
                                                  .bonus = p.find("bonus"),
                                                  .cu_seqlens = p.find("cu_seqlens"),
                                                  .state = p.find("state"),
                                                  .new_state = p.find("new_state")};
    kernels::linear_attention(p["q"], p["k"], p["v"], p["o"], options, kOnRef);
    kernels::linear_attention_backward(
        p["q"], p["k"], p["v"],
        {p["d_o"], p["d_q"], p["d_k"], p["d_v"], p.find("d_log_decay"), p.find("d_beta"), p.find("d_bonus"),
         p.find("d_state"), p.find("d_new_state")},
        options, kOnRef);
    EXPECT_LT(p.error("o"), kBound) << seed;
    EXPECT_LT(p.error("d_k"), kGradientBound) << seed;
  }
}

}  // namespace
}  // namespace tl::test
