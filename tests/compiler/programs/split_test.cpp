// What precedes and follows a product that several blocks share, in a cluster or through a workspace.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

enum class Epilogue : uint8_t { bias, residual, row_sums, in_place };

Program product(Epilogue epilogue, int64_t rows, const GridOptions& options, int64_t depth = 456) {
  Kernel k("split");
  auto [M, K] = k.dims(Size{"M", rows + 5}, Size{"K", depth});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {128, K});
  auto Bias = k.input("bias", f32, {128});
  auto C = k.inout("c", f32, {M, 128});
  const Expr m = k.grid(ceildiv(M, rows), options);
  auto a = alloc_shared(f16, {rows, 64});
  auto b = alloc_shared(f16, {128, 64});
  auto acc = alloc_fragment(f32, {rows, 128});
  fill(acc, 1);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    copy(A(block(m, rows), block(step, 64)), a);
    copy(B(all, block(step, 64)), b);
    gemm(a, b, acc, {.transpose_b = true});
  }
  if (epilogue == Epilogue::in_place) {
    for (auto [i, j] : parallel(rows, 128)) C(m * rows + i, j) += acc(i, j);
    return k.finish();
  }
  if (epilogue == Epilogue::row_sums) {
    auto sums = alloc_fragment(f32, {rows});
    reduce_sum(acc, sums, 1);
    for (auto [i, j] : parallel(rows, 128)) acc(i, j) -= sums(i) / 128;
  }
  for (auto [i, j] : parallel(rows, 128))
    acc(i, j) =
        max(acc(i, j) + (epilogue == Epilogue::residual ? Expr(C(m * rows + i, j)) : Expr(Bias(j))), 0);
  copy(acc, C(block(m, rows), all));
  return k.finish();
}

using SplitProducts = AgainstRef;
TL_ON_SIM_AND_GPU(SplitProducts);

TEST_P(SplitProducts, CountWhatPrecedesAndFollowsTheLoopOnce) {
  for (const Epilogue epilogue : {Epilogue::bias, Epilogue::residual, Epilogue::row_sums}) {
    for (const auto [rows, parts] : {std::pair(64, 2), {48, 3}, {128, 8}}) {
      const Program program = product(epilogue, rows, {.split_k = parts});
      expect_as_ref(program, {{}, {{"K", 8}}});
      EXPECT_EQ(compile(program).kernels().front().cluster, parts);
    }
  }
}

TEST_P(SplitProducts, MeetInAnotherLaunch) {
  for (const Epilogue epilogue : {Epilogue::bias, Epilogue::in_place}) {
    for (const auto [rows, splits, cluster] : {std::tuple(64, 11, 0), {48, 3, 0}, {128, 5, 2}}) {
      const Program program = product(epilogue, rows, {.cluster = cluster, .workspace_splits = splits});
      expect_as_ref(program, {{}, {{"K", 8}}, {{"M", 0}}});
      EXPECT_EQ(compile(program).kernels().size(), 3);
      EXPECT_EQ(compile(program).signature().tensors.size(), 4);
    }
  }
  EXPECT_EQ(compile(product(Epilogue::row_sums, 64, {.workspace_splits = 4})).kernels().size(), 1);
}

// The last wave of these is empty, nearly empty, and too full to be split.
TEST_P(SplitProducts, LeaveWholeWavesAlone) {
  for (const int cluster : {1, 2}) {
    const Program program = product(Epilogue::in_place, 16, {.cluster = cluster, .workspace_splits = 2}, 72);
    EXPECT_EQ(compile(program).kernels().size(), 3);
    expect_as_ref(program, {{{"M", 16 * 132}}, {{"M", (16 * 134) + 5}}, {{"M", 16 * 67}}});
  }
}

TEST_P(SplitProducts, FillTheGpuByDefault) {
  const Program program = product(Epilogue::bias, 128, {}, 262144);
  const std::vector<ExpectedTime> times = compile(program).expected_times();
  ASSERT_EQ(times.size(), 3);
  EXPECT_EQ(times.front().ms, 0);
  EXPECT_LT(2 * total_ms(times),
            total_ms(compile(product(Epilogue::bias, 128, {.split_k = 8}, 262144)).expected_times()));
  expect_as_ref(program, {{{"K", 200}}});
}

}  // namespace
}  // namespace tl::test
