// Programs that fit only if the compiler gives something up.
#include "tests/compiler/programs/against_ref.h"
#include "tests/compiler/programs/two_loops.h"

namespace tl::test {
namespace {

class Crowded : public AgainstRef {};
TL_ON_SIM_AND_GPU(Crowded);

std::string remarks_on(const CompiledProgram& program, const std::string& technique) {
  std::ignore = program.emit(Form::thread);
  std::string messages;
  for (const Diagnostic& diagnostic : program.diagnostics())
    if (diagnostic.technique == technique) messages += diagnostic.message + "\n";
  return messages;
}

TEST_P(Crowded, RingsThatAreNeverLiveTogetherShareMemory) {
  const std::vector<std::vector<Argument>> launches = {{{"M", 1280}, {"K", 320}, {"K2", 72}},
                                                       {{"M", 128}, {"K", 8}, {"K2", 320}}};
  for (const GridOptions& options :
       {GridOptions{}, GridOptions{.persistence = Persistence::round_robin},
        GridOptions{.persistence = Persistence::queue}, GridOptions{.cluster = 2}, GridOptions{.tma = false}})
    expect_as_ref(two_loops(options), launches);
  for (const SecondLoop second : {SecondLoop::in_a_branch, SecondLoop::repeated})
    expect_as_ref(two_loops({.persistence = Persistence::round_robin}, second), {launches.front()});
}

TEST(CrowdedCode, SaysThatTheSecondRingStartsLate) {
  EXPECT_TRUE(contains(remarks_on(CompiledProgram(two_loops(), {.arch = "sm_90a"}), "warp_specialize"),
                       "their tiles take the shared memory of earlier ones"));
}

// The accumulator and the bias take three quarters of the registers, and the operand would take the rest.
TEST_P(Crowded, AnOperandStaysInSharedMemoryIfRegistersAreShort) {
  Kernel k("held_operand");
  auto A = k.input("a", f16, {64, 256});
  auto B = k.input("b", f16, {256, 256});
  auto Bias = k.inout("bias", f32, {64, 128});
  auto C = k.output("c", f32, {64, 256});
  k.grid(1, {.threads = 128, .register_operands = true});
  auto a = alloc_shared(f16, {64, 256});
  auto b = alloc_shared(f16, {256, 256});
  auto bias = alloc_fragment(f32, {64, 128});
  auto c = alloc_fragment(f32, {64, 256});
  copy(A, a);
  copy(B, b);
  copy(Bias, bias);
  clear(c);
  for (const Expr step : serial(2)) {
    gemm(a, b, c);
    for (auto [i, j] : parallel(64, 128)) bias(i, j) += step;
  }
  copy(c, C);
  copy(bias, Bias);
  const Program program = k.finish();
  expect_as_ref(program);
  EXPECT_TRUE(contains(remarks_on(compile(program), "register_operands"), "stays in shared memory"));
}

// The vote has a flag for each element of a fragment that takes half of the registers.
TEST_P(Crowded, TheFlagsOfAVoteTakeNoRegisters) {
  Kernel k("wide_vote");
  auto X = k.inout("x", f32, {64, 64});
  k.grid(1, {.threads = 32, .vote = true});
  auto x = alloc_fragment(f32, {64, 64});
  copy(X, x);
  for (auto [i, j] : parallel(64, 64)) when(x(i, j) > 1, [&] { x(i, j) = sqrt(x(i, j)); });
  copy(x, X);
  const Program program = k.finish();
  expect_as_ref(program);
  EXPECT_TRUE(contains(compile(program).emit(Form::ptx), "vote."));
}

// Three stages of both tiles are 96 KiB, and the reductions need a little more.
TEST(CrowdedCode, StagesGiveWayToWhatReductionsNeed) {
  Kernel k("column_sums");
  auto A = k.input("a", f16, {2, 640, 128});
  auto S = k.output("s", f32, {128});
  k.grid(1);
  auto a = alloc_shared(f16, {64, 128});
  auto b = alloc_shared(f16, {64, 128});
  auto sum = alloc_fragment(f32, {128});
  clear(sum);
  for (const Expr n : pipelined(10, {.num_stages = 3})) {
    copy(A(0, block(n, 64), all), a);
    copy(A(1, block(n, 64), all), b);
    reduce_sum(a, sum, 0, {.clear = false});
    reduce_sum(b, sum, 0, {.clear = false});
  }
  copy(sum, S);
  const CompiledProgram program(k.finish(), {.device = Device::sim, .arch = "sm_86"});
  EXPECT_EQ(remarks_on(program, "num_stages"), "this loop has 2 stages, not 3: sm_86 has no room for more\n");
  const HostTensor ones(f16, {2, 640, 128}, std::vector<double>(size_t{2} * 640 * 128, 1));
  const HostTensor sums(f32, {128});
  program.run({ones, sums});
  EXPECT_EQ(sums.get({127}), 1280);
}

}  // namespace
}  // namespace tl::test
