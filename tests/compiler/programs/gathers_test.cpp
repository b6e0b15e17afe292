// Loads through an index tensor, and the ragged stores that go with them.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

class Gathers : public AgainstRef {};
TL_ON_SIM_AND_GPU(Gathers);

// Random indices lie between -4 and 4, so some rows are outside the tensor.
Program gathered_product(int64_t depth, const GridOptions& options) {
  Kernel k("gathered_product");
  auto [M, K] = k.dims(Size{"M", 150}, Size{"K", depth});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {K, 64});
  auto shift = k.input("shift", i32, {M});
  auto C = k.output("c", f16, {M, 64});
  const Expr m = k.grid(ceildiv(M, 64), options);
  auto a = alloc_shared(f16, {64, 64});
  auto b = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    for (auto [i, j] : parallel(64, 64))
      a(i, j) = if_then_else(i % 7 == step, 0, A((m * 64) + i + shift((m * 64) + i), (step * 64) + j));
    copy(B(block(step, 64), all), b);
    gemm(a, b, acc);
  }
  when(
      m != 1, [&] { copy(acc, C(block(m, 64), all)); },
      [&] {
        for (auto [i, j] : parallel(64, 64)) C(127 - i, j) = acc(i, j);
      });
  return k.finish();
}

TEST_P(Gathers, AtEveryAlignmentWithOrWithoutAProducer) {
  for (const int64_t depth : {320, 322, 321})
    for (const bool producer : {true, false})
      expect_as_ref(gathered_product(depth, {.warp_specialize = producer}));
}

// Nothing reads the first two loads, so they would share a token with the third, which overwrites the first.
TEST_P(Gathers, ALoadThatIsOverwrittenUnread) {
  Kernel k("overwritten");
  auto X = k.input("x", f16, {24, 8});
  auto Y = k.output("y", f16, {8, 8});
  k.grid(1);
  auto a = alloc_shared(f16, {8, 8});
  auto b = alloc_shared(f16, {8, 8});
  for (auto [i, j] : parallel(8, 8)) a(i, j) = X(1, j);
  copy(X(block(1, 8), all), b);
  copy(X(block(2, 8), all), a);
  copy(X(block(2, 8), all), Y);
  expect_as_ref(k.finish());
}

TEST(GatherCode, RunsAheadAndLeavesTheWholeStoreToTma) {
  const std::string code = CompiledProgram(gathered_product(320, {})).emit(Form::ptx);
  EXPECT_TRUE(contains(code, "cp.async.mbarrier.arrive"));
  EXPECT_TRUE(contains(code, "cp.async.cg.shared.global"));
  EXPECT_TRUE(contains(code, "cp.async.bulk.tensor.2d.global.shared"));
}

}  // namespace
}  // namespace tl::test
