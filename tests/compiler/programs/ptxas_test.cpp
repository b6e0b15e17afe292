// Programs whose plain translation NVRTC 13.0 or its ptxas gets wrong. Only a GPU can fail those that run.
#include <gmock/gmock.h>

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

// Each row of y joins two minima or two maxima, of which one operand is negated.
Program negated_extrema(bool narrow_indices) {
  Kernel k("negated_extrema");
  auto X = k.input("x", i32, {3, 128});
  auto Y = k.output("y", i32, {6, 128});
  k.grid(1, {.narrow_indices = narrow_indices});
  auto negated = alloc_fragment(i32, {128, 4});
  auto greatest = alloc_fragment(i32, {128});
  for (const Expr i : parallel(128)) {
    const Expr a = X(0, i);
    const Expr b = X(1, i);
    const Expr c = X(2, i);
    const auto greater = [](const Expr& p, const Expr& q) { return if_then_else(p > q, p, q); };
    Y(0, i) = max(abs(a), c);
    Y(1, i) = min(min(a, -b), c);
    Y(2, i) = greater(greater(b, -c), a);
    Y(3, i) = max(max(cast(i64, c), cast(i64, -a)), cast(i64, b));
    Var best(i32, b);
    for (const Expr step : serial(2)) best = max(best, cast(i32, step) - X(2 * step, i));
    Y(4, i) = best;
  }
  for (auto [i, j] : parallel(128, 4)) negated(i, j) = -X(j, i);
  reduce_max(negated, greatest, 1);
  copy(greatest, Y(5, all));
  return k.finish();
}

TEST_P(Ptxas, KeepsTheMinusInAPairOfExtrema) {
  for (const bool narrow_indices : {true, false}) expect_as_ref(negated_extrema(narrow_indices));
}

// NVRTC recognises a maximum in each of these.
using Maximum = std::function<Expr(const Expr&, const Expr&)>;
std::vector<Maximum> spellings() {
  return {[](const Expr& p, const Expr& q) { return max(p, q); },
          [](const Expr& p, const Expr& q) -> Expr {
            Var greater(i32, p);
            when(q > greater, [&] { greater = q; });
            return greater;
          },
          [](const Expr& p, const Expr& q) -> Expr {
            Var greater(i32, 0);
            when(!(q <= p), [&] { greater = q; }, [&] { greater = p; });
            return greater;
          },
          [](const Expr& p, const Expr& q) { return (p > q) * p + (p <= q) * q; },
          [](const Expr& p, const Expr& q) { return if_then_else(q >= p && q != p, q, p); },
          [](const Expr& p, const Expr& q) { return if_then_else(q > p, q + 1, p + 1) - 1; },
          [](const Expr& p, const Expr& q) { return max(cast(i32, cast(i16, cast(f32, p))), q); },
          [](const Expr& p, const Expr& q) { return ~min(~p, ~q); }};
}

Program maximum_of_three(const Maximum& maximum) {
  Kernel k("maximum_of_three");
  auto X = k.input("x", i32, {3, 128});
  auto Y = k.output("y", i32, {128});
  k.grid(1);
  for (const Expr i : parallel(128)) {
    const Expr first = maximum(X(0, i), -X(1, i));
    Y(i) = maximum(first, X(2, i));
  }
  return k.finish();
}

TEST_P(Ptxas, KeepsTheMinusHoweverAMaximumIsWritten) {
  for (const Maximum& maximum : spellings()) expect_as_ref(maximum_of_three(maximum));
}

// The last 16 columns of the first factor lie outside their tensor, so its registers are known to hold 0.
Program product_of_constant_words() {
  Kernel k("constant_words");
  const Expr N = k.dims(Size{"N", 128});
  auto A = k.input("a", e4m3, {128, 40});
  auto B = k.input("b", e4m3, {N, 16});
  auto C = k.output("c", f32, {128, 16});
  k.grid(1, {.threads = 128});
  auto a = alloc_shared(e4m3, {128, 64});
  auto b = alloc_shared(e4m3, {64, 16});
  auto c = alloc_fragment(f32, {128, 16});
  copy(A(all, range(0, 64)), a);
  clear(c);
  for (const Expr n : pipelined(ceildiv(N, 64))) {
    copy(B(block(n, 64), all), b);
    gemm(a, b, c);
  }
  copy(c, C);
  return k.finish();
}

TEST_P(Ptxas, WidensConstantEightBitFloats) { expect_as_ref(product_of_constant_words()); }

// Only some lanes copy a second element of each row. Their addresses would be a block too high.
Program ragged_rows_in_a_pipeline() {
  Kernel k("ragged_rows");
  auto [rows, columns] = k.dims(Size{"rows", 7}, Size{"columns", 217});
  auto X = k.input("x", f32, {rows, columns});
  auto Y = k.output("y", f32, {7, 212});
  k.grid(1, {.threads = 32, .tma = false, .narrow_indices = false});
  auto tile = alloc_shared(f32, {7, 53});
  for (const Expr n : pipelined(columns / 53, {.order = {1, 0}, .stage = {0, 1}})) {
    copy(X(range(0, 7), block(n, 53)), tile);
    copy(tile, Y(all, block(n, 53)));
  }
  return k.finish();
}

TEST_P(Ptxas, AddsTheStartOfALoopOnce) { expect_as_ref(ragged_rows_in_a_pipeline()); }

TEST(PtxasCode, HidesARunTimeStepFromABranch) {
  const CompiledProgram program(ragged_rows_in_a_pipeline());
  EXPECT_TRUE(contains(program.emit(Form::cuda), "tl::hide("));
}

// The loop that loads the tall tile counts in the register of the warp's number, of which the last tile's
// addresses are made. They would be 64 lines too high.
Program short_and_tall_tiles() {
  Kernel k("short_and_tall_tiles");
  auto [rows, columns] = k.dims(Size{"rows", 64}, Size{"columns", 81});
  auto X = k.input("x", f32, {rows, columns});
  auto Y = k.inout("y", f32, {rows, columns});
  k.grid(1, {.threads = 160});
  for (const Expr n : pipelined(1)) {
    for (const auto [part, lines] : {std::pair{0, 27}, {1, 64}, {2, 27}}) {
      auto tile = alloc_shared(f32, {lines, 27});
      copy(X(block(n, lines), block(part, 27)), tile);
      copy(tile, Y(block(n, lines), block(part, 27)));
    }
  }
  return k.finish();
}

TEST_P(Ptxas, MakesAddressesOfARegistersEarlierValue) { expect_as_ref(short_and_tall_tiles()); }

TEST(PtxasCode, HidesAddressesOnlyWhereOneWouldBeStale) {
  const std::vector<Argument> sizes = {{"rows", 64}, {"columns", 81}};
  EXPECT_TRUE(contains(CompiledProgram(short_and_tall_tiles()).emit(Form::ptx, sizes), "whole_address"));
  EXPECT_FALSE(contains(CompiledProgram(ragged_rows_in_a_pipeline()).emit(Form::ptx), "whole_address"));
}

TEST(PtxasCode, HasItsWorkarounds) {
  EXPECT_TRUE(contains(CompiledProgram(negated_extrema(true)).emit(Form::ptx), "0x3210"));
  for (const Maximum& maximum : spellings())
    EXPECT_TRUE(contains(CompiledProgram(maximum_of_three(maximum)).emit(Form::ptx), "0x3210"));
  EXPECT_TRUE(contains(CompiledProgram(product_of_constant_words()).emit(Form::cuda), "blockIdx.y"));
}

TEST(PtxasCode, LeavesAloneAPairWithNoMinus) {
  const Maximum of_halves = [](const Expr& p, const Expr& q) { return max(p, q >> 1); };
  EXPECT_FALSE(contains(CompiledProgram(maximum_of_three(of_halves)).emit(Form::ptx), "0x3210"));
}

TEST(PtxasCode, RefusesAPairInInlinePtx) {
  const CompiledProgram program(maximum_of_three(
      [](const Expr& p, const Expr& q) { return inline_ptx("max.s32 $0, $1, $2;", {p, q}, max(p, q)); }));
  EXPECT_THAT([&] { return program.emit(Form::cubin); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("write them with `min` or `max`")));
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
