// The fuzzer itself: its programs are valid and varied, and it finds, isolates and shrinks a planted fault.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tools/fuzz/generator.h"
#include "tools/fuzz/shrinker.h"
#include "tools/fuzz/validity.h"
#include "tools/fuzz/workers.h"

namespace tlc::fuzz {
namespace {

using enum Verdict::Kind;

// As a compiler would that loses the last iteration of each pipelined loop.
void drop_last_iteration(Sketch& sketch) {
  walk(sketch.body, [](Statement& loop) {
    if (loop.kind == Kind::kPipelined) loop.terms[1] = apply(Op::kSubtract, {loop.terms[1], constant(1)});
  });
}

Verdict with_planted_fault(const Sketch& sketch) {
  return examine(sketch, {.device = tl::Device::ref, .plant_fault = drop_last_iteration});
}

int64_t statements(const Sketch& sketch) {
  int64_t count = 0;
  walk(sketch.body, [&](const Statement&) { ++count; });
  return count;
}

TEST(Fuzzer, ASeedDecidesTheProgram) {
  EXPECT_EQ(build(generate(7)).tile_ir, build(generate(7)).tile_ir);
  EXPECT_NE(build(generate(7)).tile_ir, build(generate(8)).tile_ir);
}

TEST(Fuzzer, ProgramsAreValidAndUseTheWholeLanguage) {
  std::string all;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const Sketch sketch = generate(seed);
    ASSERT_TRUE(is_valid(sketch)) << print(sketch);
    all += print(sketch);
  }
  for (const char* feature : {"gemm(r",
                              "gemm(s",
                              ".transpose_a",
                              "full_column",
                              "reduce_abssum",
                              "reduce_min",
                              ".clear = false",
                              "when(",
                              "}, [&] {",
                              "\n    for (Expr",
                              ".stage = {-1",
                              ".group = {{",
                              "annotate_layout",
                              "Var ",
                              "k.inout",
                              "k.scalar",
                              "k.workspace",
                              "strides",
                              "off alignment",
                              ".threads = 32,",
                              ".threads = 512",
                              ".cluster = 2",
                              "Persistence::queue",
                              ".wgmma = false",
                              "(boolean",
                              "(u8",
                              "(i16",
                              "(u64",
                              "(bf16",
                              "(e4m3",
                              ".tf32",
                              "atomic_add(",
                              "atomic_max(",
                              "loop_while",
                              "cumsum",
                              "reduce_argmax",
                              "reduce_with",
                              "permute",
                              "reshape",
                              "unpack",
                              "inline_ptx",
                              "make_layout",
                              "make_fragment_layout",
                              "tl::pow(",
                              "tl::fma(",
                              "clamp(",
                              " != ",
                              "-infinity",
                              "quiet_NaN",
                              "specials"})
    EXPECT_NE(all.find(feature), std::string::npos) << feature;
  for (int function = 0; function <= static_cast<int>(Function::kIsInf); ++function) {
    const std::string name(facts_of(static_cast<Function>(function)).name);
    EXPECT_NE(all.find("tl::" + name + "("), std::string::npos) << name;
  }
}

TEST(Fuzzer, FindsAPlantedFaultAndShrinksIt) {
  std::vector<Sketch> failing;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const Verdict verdict = with_planted_fault(generate(seed));
    ASSERT_NE(verdict.kind, kInvalid) << verdict.message;
    if (verdict.kind == kFailed && !rounds(seed)) failing.push_back(generate(seed));
  }
  ASSERT_GE(failing.size(), 10U);

  const auto find_failing = [](const std::vector<Sketch>& sketches) -> std::optional<size_t> {
    if (sketches.empty() || symptom(with_planted_fault(sketches[0])) != "wrong values in _")
      return std::nullopt;
    return 0;
  };
  const Sketch small = shrink(failing[0], 1, find_failing);
  EXPECT_EQ(with_planted_fault(small).kind, kFailed);
  EXPECT_LE(statements(small), 6) << print(small);
}

TEST(Fuzzer, CountsATechniqueOnlyWhereItIsUsed) {
  const auto uses = [](const Sketch& sketch, std::string_view name) {
    const std::vector<std::string_view> names = technique_names();
    return examine(sketch, {.device = tl::Device::ref, .surveyed = true})
        .techniques.test(std::ranges::find(names, name) - names.begin());
  };
  uint64_t seed = 0;
  while (seed < 200 && !uses(generate(seed), "vote skips")) seed += 4;
  ASSERT_LT(seed, 200U);
  Sketch forbidden = generate(seed);
  forbidden.options.vote = false;
  EXPECT_FALSE(uses(forbidden, "vote skips"));
  EXPECT_EQ(examine(forbidden, {}).kind, kPassed);
}

TEST(Fuzzer, ACrashOrAHangCostsOnlyItsOwnTask) {
  const std::vector<Verdict> verdicts = Workers{.jobs = 2, .timeout_seconds = 1}.run(8, [](size_t index) {
    if (index == 1) std::raise(SIGKILL);
    if (index == 3) pause();
    return index == 4 ? Verdict{kFailed, "wrong"} : Verdict{kPassed, std::to_string(index)};
  });
  std::vector<std::string> messages;
  for (const Verdict& verdict : verdicts)
    messages.push_back((verdict.kind == kPassed ? "" : "!") + verdict.message);
  EXPECT_EQ(messages, (std::vector<std::string>{"0", "!the process crashed: Killed", "2",
                                                "!no answer within the timeout", "!wrong", "5", "6", "7"}));
}

TEST(Fuzzer, SeedsAgreeWithRefOnGpu) {
  if (const auto problem = tl::gpu_problem()) GTEST_SKIP() << *problem;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Verdict verdict = examine(generate(seed), {.device = tl::Device::gpu});
    EXPECT_EQ(verdict.kind, kPassed) << "seed " << seed << ": " << verdict.message;
  }
}

}  // namespace
}  // namespace tlc::fuzz
