// What follows a product that the blocks of a cluster share, whether they share that too or one finishes
// alone.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

enum class Epilogue : uint8_t { bias, residual, row_sums };

Program product(Epilogue epilogue, int64_t rows, int parts) {
  Kernel k("split");
  auto [M, K] = k.dims(Size{"M", rows + 5}, Size{"K", 456});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {128, K});
  auto Bias = k.input("bias", f32, {128});
  auto C = k.inout("c", f32, {M, 128});
  const Expr m = k.grid(ceildiv(M, rows), {.split_k = parts});
  auto a = alloc_shared(f16, {rows, 64});
  auto b = alloc_shared(f16, {128, 64});
  auto acc = alloc_fragment(f32, {rows, 128});
  fill(acc, 1);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    copy(A(block(m, rows), block(step, 64)), a);
    copy(B(all, block(step, 64)), b);
    gemm(a, b, acc, {.transpose_b = true});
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
      const Program program = product(epilogue, rows, parts);
      expect_as_ref(program, {{}, {{"K", 8}}});
      EXPECT_EQ(compile(program).kernels().front().cluster, parts);
    }
  }
}

}  // namespace
}  // namespace tl::test
