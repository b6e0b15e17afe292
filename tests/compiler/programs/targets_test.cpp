// The shipped kernels with their defaults, on every target.
#include <tl/dsl.h>

#include <algorithm>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Values = std::map<std::string, std::string>;

struct Problem {
  std::string name;
  Values parameters;
  std::vector<Argument> sizes;

  [[nodiscard]] Program program(const std::string& arch = "") const {
    Parameters given(parameters);
    if (!arch.empty()) given.set_arch(arch);
    const std::vector<ProgramEntry> entries = registered_programs();
    return std::ranges::find(entries, name, &ProgramEntry::name)->build(given);
  }
};

std::vector<Problem> problems() {
  return {
      {"gemm", {}, {{"M", 130}, {"N", 264}, {"K", 200}}},
      {"gemm",
       {{"dtype", "bf16"}, {"transpose_a", "true"}, {"transpose_b", "true"}, {"M", "16"}},
       {{"M", 16}, {"N", 72}, {"K", 512}}},
      {"attention", {{"causal", "top_left"}}, {{"B", 1}, {"H", 1}, {"Sq", 300}, {"Sk", 300}}},
      {"attention", {{"head_dim", "256"}, {"dtype", "bf16"}}, {{"B", 1}, {"H", 1}, {"Sq", 20}, {"Sk", 150}}}};
}

std::vector<HostTensor> results(const Problem& problem, const CompileOptions& options) {
  const CompiledProgram program(problem.program(options.arch), options);
  std::vector<Argument> arguments = problem.sizes;
  const Shapes shapes = program.shapes(arguments);
  std::vector<HostTensor> tensors;
  for (const Signature::TensorEntry& entry : program.signature().tensors) {
    if (entry.use == Use::workspace) continue;
    const HostTensor& tensor = tensors.emplace_back(entry.dtype, shapes.tensors.at(entry.name));
    if (entry.use != Use::output) tensor.fill_random(tensors.size());
    arguments.emplace_back(entry.name, tensor);
  }
  program.run(arguments);
  return tensors;
}

void expect_as_ref(Device device, const std::vector<std::string>& targets,
                   const std::vector<Problem>& chosen = problems()) {
  for (const Problem& problem : chosen) {
    const std::vector<HostTensor> want = results(problem, {.device = Device::ref});
    for (const std::string& arch : targets) {
      const std::vector<HostTensor> got = results(problem, {.device = device, .arch = arch});
      for (size_t at = 0; at < got.size(); ++at)
        EXPECT_TRUE(agrees(got[at], want[at])) << problem.name << " on " << arch;
    }
  }
}

TEST(Targets, AgreeWithRefOnTheSimulator) { expect_as_ref(Device::sim, {"sm_80", "sm_86", "sm_100"}); }

TEST(Targets, TheCodeForAmpereRunsOnAnyGpu) {
  if (const auto problem = gpu_problem()) GTEST_SKIP() << *problem;
  expect_as_ref(Device::gpu, {"sm_80"});
}

TEST(Targets, EachCompilesAProductWithMmaSyncAndCpAsync) {
  for (const std::string& arch : architectures()) {
    if (arch == "sm_90a") continue;
    const std::string ptx = CompiledProgram(problems()[1].program(), {.arch = arch}).emit(Form::ptx);
    for (const std::string& text :
         std::vector<std::string>{".target " + arch, "mma.sync", "ldmatrix", "cp.async.cg"})
      EXPECT_TRUE(contains(ptx, text));
  }
}

// The largest sizes that the manual allows, and those at which the tiles change.
std::vector<Problem> largest_problems() {
  std::vector<Problem> all;
  for (const std::string dtype : {"f16", "f32"}) {
    for (const std::string dim : {"160", "192", "256"}) {
      const Values heads = {{"dtype", dtype}, {"head_dim", dim}};
      const auto with = [&](Values more) {
        more.insert(heads.begin(), heads.end());
        return more;
      };
      all.insert(all.end(), {{"attention", heads},
                             {"attention", with({{"probs", "true"}, {"bias", "true"}, {"dropout", "0.1"}})},
                             {"decode", heads},
                             {"attention_backward", with({{"bias", "true"}, {"d_bias", "true"}})},
                             {"attention_backward", with({{"value_dim", "64"}, {"cu_seqlens", "true"}})}});
    }
    all.push_back({"retention_recurrent", {{"dtype", dtype}, {"key_dim", "2048"}}});
  }
  for (const std::string name : {"retention", "retention_backward", "retention_parallel",
                                 "retention_chunkwise", "retention_chunkwise_backward"})
    for (const std::string dim : {"256", "384", "512"})
      all.push_back({name, {{"key_dim", dim}, {"value_dim", dim}}});
  for (const std::string name : {"linear_attention", "linear_attention_backward"}) {
    for (const std::string gating : {"token", "channel"})
      all.push_back({name, {{"gating", gating}, {"beta", "true"}, {"dtype", "f16"}, {"cu_seqlens", "true"}}});
  }
  all.push_back({"linear_attention", {{"gating", "channel"}, {"bonus", "true"}}});
  all.push_back({"linear_attention_recurrent", {{"key_dim", "2048"}, {"beta", "true"}}});
  for (const std::string name : {"rwkv5_step", "rwkv5_sequence"}) {
    for (const auto& [heads, size] : {std::pair("128", "64"), {"256", "64"}, {"128", "128"}})
      all.push_back({name, {{"heads", heads}, {"head_size", size}, {"version", "5.2"}}});
  }
  return all;
}

std::string refusal_of(const Program& program, const std::string& arch) {
  return error_of([&] { std::ignore = CompiledProgram(program, {.arch = arch}).emit(Form::thread); });
}

TEST(Targets, EveryShippedKernelFitsEveryOne) {
  for (const std::string& arch : architectures()) {
    for (const ProgramEntry& entry : registered_programs()) {
      Parameters defaults = Parameters::for_listing();
      defaults.set_arch(arch);
      EXPECT_EQ(refusal_of(entry.build(defaults), arch), "no error") << entry.name << " on " << arch;
    }
    for (const Problem& problem : largest_problems()) {
      EXPECT_EQ(refusal_of(problem.program(arch), arch), "no error")
          << problem.name << " on " << arch << " with " << testing::PrintToString(problem.parameters);
    }
  }
}

TEST(Targets, TheSmallerTilesOfSmallSharedMemoryAgreeWithRef) {
  const std::vector<Argument> tokens = {{"B", 1}, {"H", 1}, {"S", 72}};
  const std::vector<Argument> queries = {{"B", 1}, {"H", 1}, {"Sq", 40}, {"Sk", 40}};
  expect_as_ref(
      Device::sim, {"sm_86"},
      {{"retention_chunkwise", {{"key_dim", "512"}, {"value_dim", "40"}, {"state_out", "false"}}, tokens},
       {"retention_backward", {{"key_dim", "64"}}, tokens},
       {"retention_scheduled", {{"key_dim", "16"}}, tokens},
       {"attention", {{"head_dim", "256"}, {"probs", "true"}}, queries},
       {"rwkv5_step", {{"heads", "3"}, {"block_k", "256"}, {"version", "5.2"}}, {}}});
}

TEST(Targets, TwoBlocksOfAttentionFitAnA100) {
  const KernelInfo kernel =
      CompiledProgram(problems()[2].program("sm_80"), {.arch = "sm_80"}).kernels().front();
  EXPECT_EQ(kernel.threads, 128);
  EXPECT_EQ(kernel.shared_bytes, 64 * 1024);
}

TEST(Targets, EightBitFloatsNeedAda) {
  Kernel k("copy");
  auto X = k.input("x", e4m3, {16});
  auto Y = k.output("y", f32, {16});
  k.grid(1);
  copy(X, Y);
  const Program program = k.finish();
  EXPECT_TRUE(
      contains(error_of([&] { std::ignore = CompiledProgram(program, {.arch = "sm_86"}).emit(Form::ptx); }),
               "sm_86 has no 8-bit floats"));
  EXPECT_TRUE(contains(CompiledProgram(program, {.arch = "sm_89"}).emit(Form::ptx), "e4m3x2"));
}

}  // namespace
}  // namespace tl::test
