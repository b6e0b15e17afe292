// Barriers that are easy to leave out, or to put where they hang.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

class Barriers : public AgainstRef {};
TL_ON_SIM_AND_GPU(Barriers);

// Four stores in a loop and one after it, each of a number of its own. `start` gives the place of each.
Program overlapping_stores(const std::function<Expr(const Expr& step, const Expr& shift)>& start) {
  Kernel k("overlapping_stores");
  auto y = k.inout("y", f32, {4096});
  const Expr shift = k.scalar("shift", i64);
  k.grid(1, {.threads = 128});
  const auto store = [&](const Expr& step) {
    const Expr first = start(step, shift);
    for (const Expr i : parallel(512)) y(first + i) = cast(f32, step);
  };
  for (const Expr step : serial(4)) store(step);
  store(4);
  return k.finish();
}

TEST_P(Barriers, TheLastStoreToAnElementWins) {
  const std::vector<std::vector<Argument>> shifts = {{{"shift", 0}}, {{"shift", 37}}, {{"shift", 128}}};
  expect_as_ref(overlapping_stores([](const Expr&, const Expr& shift) { return shift; }), shifts);
  expect_as_ref(overlapping_stores([](const Expr& step, const Expr& shift) { return step * shift; }), shifts);
  expect_as_ref(overlapping_stores([](const Expr& step, const Expr& shift) { return shift + step * 36; }),
                shifts);
  expect_as_ref(
      overlapping_stores([](const Expr& step, const Expr& shift) { return shift + step % 2 * 512; }), shifts);
}

TEST_P(Barriers, ALoopOfNoStepsSynchronisesNothing) {
  Kernel k("skipped");
  auto x = k.input("x", f32, {256});
  auto y = k.output("y", f32, {256});
  const Expr steps = k.scalar("steps", i32);
  k.grid(1, {.threads = 128});
  auto tile = alloc_shared(f32, {256});
  auto sums = alloc_fragment(f32, {256});
  for (const Expr i : parallel(256)) tile(i) = x(i) * 2;
  clear(sums);
  for (const Expr step : serial(steps)) {
    for (const Expr i : parallel(256)) sums(i) += tile((i + step + 1) % 256);
    when(step + 1 < steps, [&] { copy(sums, tile); });
  }
  for (const Expr i : parallel(256)) y(i) = sums(i) + tile(255 - i);
  expect_as_ref(k.finish(), {{{"steps", 0}}, {{"steps", 1}}, {{"steps", 3}}});
}

// The second loop needs more slots than its ring has, and frees none until the cluster has met.
TEST_P(Barriers, APipelinedLoopAfterASplitProduct) {
  for (const bool gathers : {false, true}) {
    Kernel k("split_then_stream");
    auto a = k.input("a", f16, {64, 512});
    auto b = k.input("b", f16, {512, 64});
    auto terms = k.input("terms", f32, {6, 64, 64});
    auto c = k.output("c", f32, {64, 64});
    k.grid(1, {.split_k = 2});
    auto a_tile = alloc_shared(f16, {64, 64});
    auto b_tile = alloc_shared(f16, {64, 64});
    auto term = alloc_shared(f32, {64, 64});
    auto acc = alloc_fragment(f32, {64, 64});
    clear(acc);
    for (const Expr step : pipelined(8)) {
      copy(a(all, block(step, 64)), a_tile);
      copy(b(block(step, 64), all), b_tile);
      gemm(a_tile, b_tile, acc);
    }
    for (const Expr step : pipelined(6, {.num_stages = 2})) {
      if (gathers)
        for (auto [i, j] : parallel(64, 64)) term(i, j) = terms(step, 63 - i, j);
      else
        copy(terms(step, all, all), term);
      for (auto [i, j] : parallel(64, 64)) acc(i, j) += term(i, j);
    }
    copy(acc, c);
    expect_as_ref(k.finish());
  }
}

}  // namespace
}  // namespace tl::test
