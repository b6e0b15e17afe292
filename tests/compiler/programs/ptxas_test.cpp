// Programs whose plain translation ptxas 13.0 gets wrong. Only a GPU can fail those that run.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

class Ptxas : public AgainstRef {};
TL_ON_SIM_AND_GPU(Ptxas);

// Both products take A from registers of one size, and the first one's never changes.
TEST_P(Ptxas, KeepsAnUnchangingRegisterOperand) {
  for (const bool overlap : {false, true}) {
    Kernel k("unchanging_operand");
    const Expr N = k.dims(Size{"N", 96});
    auto Q = k.input("q", f16, {64, 32});
    auto K = k.input("k", f16, {N, 32});
    auto O = k.output("o", f32, {64, 32});
    k.grid(1, {.overlap = overlap});
    auto staged = alloc_shared(f16, {64, 32});
    auto keys = alloc_shared(f16, {32, 32});
    auto values = alloc_shared(f16, {32, 32});
    auto q = alloc_fragment(f16, {64, 32});
    auto p = alloc_fragment(f16, {64, 32});
    auto s = alloc_fragment(f32, {64, 32});
    auto o = alloc_fragment(f32, {64, 32});
    copy(Q, staged);
    copy(staged, q);
    clear(o);
    for (const Expr n : pipelined(ceildiv(N, 32))) {
      copy(K(block(n, 32), all), keys);
      gemm(q, keys, s, {.transpose_b = true, .clear = true});
      for (auto [i, j] : parallel(64, 32)) p(i, j) = s(i, j) > 0;
      copy(K(block(n, 32), all), values);
      gemm(p, values, o);
    }
    copy(o, O);
    expect_as_ref(k.finish());
  }
}

// The steady loop never runs, and the peeled steps compute what it would have, in some of the lanes.
TEST_P(Ptxas, RecomputesWhatASkippedLoopWouldHave) {
  Kernel k("skipped_loop");
  auto X = k.input("x", f32, {1});
  auto Y = k.output("y", f32, {18, 26});
  auto Z = k.output("z", f32, {4});
  const Expr point = k.grid(1, {.threads = 96});
  auto whole = alloc_fragment(i32, {18, 26});
  for (const Expr step : pipelined(min(point + 2, 4), {.order = {0, 1, 2}, .stage = {0, 2, 2}})) {
    Z(step) = 1;
    for (auto [i, j] : parallel(18, 26)) whole(i, j) = min(X(point), cast(f32, j)) + 30;
    copy(whole, Y);
  }
  Z(2) = 0;
  Z(3) = 0;
  expect_as_ref(k.finish());
}

// An accumulator that the loop carries is scaled while another product runs, before any wait.
TEST(PtxasNotes, AddNoWaitForAFinishedProduct) {
  Kernel k("carried_accumulator");
  const Expr N = k.dims("N");
  auto X = k.input("x", f16, {N, 64});
  auto S = k.output("s", f32, {N, 64});
  auto O = k.output("o", f32, {64, 64});
  k.grid(1, {.overlap = false});
  auto x = alloc_shared(f16, {64, 64});
  auto s = alloc_fragment(f32, {64, 64});
  auto o = alloc_fragment(f32, {64, 64});
  clear(o);
  for (const Expr n : pipelined(ceildiv(N, 64))) {
    copy(X(block(n, 64), all), x);
    gemm(x, x, s, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(64, 64)) o(i, j) *= 0.5;
    gemm(x, x, o, {.transpose_a = true});
    copy(s, S(block(n, 64), all));
  }
  copy(o, O);
  const CompiledProgram program(k.finish(), {.device = Device::sim});
  EXPECT_FALSE(program.kernels().front().serialized_wgmma);
  for (const Diagnostic& diagnostic : program.diagnostics())
    EXPECT_NE(diagnostic.severity, Diagnostic::Severity::warning) << diagnostic.text;
}

}  // namespace
}  // namespace tl::test
