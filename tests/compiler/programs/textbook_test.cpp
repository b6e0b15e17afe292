// Kernels written from the language reference alone must be right, and need no care to keep their registers.
#include <cmath>
#include <numeric>

#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

class Textbook : public AgainstRef {
 protected:
  static void expect_good(const Program& program) {
    expect_as_ref(program);
    for (const KernelInfo& kernel : compile(program).kernels()) {
      EXPECT_EQ(kernel.spill_store_bytes + kernel.stack_bytes, 0) << kernel.name;
      EXPECT_FALSE(kernel.serialized_wgmma) << kernel.name;
    }
  }
};
TL_ON_SIM_AND_GPU(Textbook);

Program softmax(int64_t rows, int64_t width) {
  Kernel k("softmax_" + std::to_string(width));
  auto [M, N] = k.dims(Size{"M", 9}, Size{"N", width - 8});
  auto X = k.input("x", f16, {M, N});
  auto Y = k.output("y", f16, {M, N});
  const Expr m = k.grid(ceildiv(M, rows));
  auto x = alloc_fragment(f32, {rows, width});
  auto top = alloc_fragment(f32, {rows});
  auto sum = alloc_fragment(f32, {rows});
  copy(X(block(m, rows), range(0, width)), x);
  for (auto [i, j] : parallel(rows, width)) x(i, j) = if_then_else(j < N, x(i, j), -infinity);
  reduce_max(x, top, 1);
  for (auto [i, j] : parallel(rows, width)) x(i, j) = exp(x(i, j) - top(i));
  reduce_sum(x, sum, 1);
  for (auto [i, j] : parallel(rows, width)) Y((m * rows) + i, j) = x(i, j) / sum(i);
  return k.finish();
}

TEST_P(Textbook, Softmax) {
  expect_good(softmax(4, 1000));
  expect_good(softmax(1, 32768));
}

TEST_P(Textbook, LayerNorm) {
  constexpr int64_t kWidth = 5120;
  Kernel k("layer_norm");
  const Expr M = k.dims(Size{"M", 5});
  auto X = k.input("x", bf16, {M, kWidth});
  auto Gamma = k.input("gamma", bf16, {kWidth});
  auto Beta = k.input("beta", bf16, {kWidth});
  auto Y = k.output("y", bf16, {M, kWidth});
  const Expr m = k.grid(M);
  auto x = alloc_fragment(f32, {kWidth});
  auto squares = alloc_fragment(f32, {kWidth});
  auto sum = alloc_fragment(f32, {1});
  copy(X(m, all), x);
  reduce_sum(x, sum, 0);
  const Expr mean = sum(0) / kWidth;
  for (const Expr j : parallel(kWidth)) squares(j) = (x(j) - mean) * (x(j) - mean);
  reduce_sum(squares, sum, 0);
  const Expr factor = rsqrt((sum(0) / kWidth) + 1e-5);
  for (const Expr j : parallel(kWidth)) Y(m, j) = ((x(j) - mean) * factor * Gamma(j)) + Beta(j);
  expect_good(k.finish());
}

TEST_P(Textbook, Transpose) {
  Kernel k("transpose");
  auto [M, N] = k.dims(Size{"M", 136}, Size{"N", 72});
  auto X = k.input("x", f16, {M, N});
  auto Y = k.output("y", f16, {N, M});
  auto [m, n] = k.grid(ceildiv(M, 64), ceildiv(N, 64));
  auto tile = alloc_shared(f16, {64, 64});
  copy(X(block(m, 64), block(n, 64)), tile);
  for (auto [j, i] : parallel(64, 64)) Y((n * 64) + j, (m * 64) + i) = tile(i, j);
  expect_good(k.finish());
}

Program batched_gemm(int64_t rows, int64_t columns, bool bias_in_loop) {
  Kernel k("batched_" + std::to_string(rows) + "_" + std::to_string(columns));
  auto [L, M, N, K] = k.dims(Size{"L", 2}, Size{"M", 200}, Size{"N", 200}, Size{"K", 136});
  auto A = k.input("a", f16, {L, M, K});
  auto B = k.input("b", f16, {L, K, N});
  auto Bias = k.input("bias", f32, {ceildiv(K, 64), N});
  auto C = k.output("c", f16, {L, M, N});
  auto [m, n, l] = k.grid(ceildiv(M, rows), ceildiv(N, columns), L);
  auto a = alloc_shared(f16, {rows, 64});
  auto b = alloc_shared(f16, {64, columns});
  auto acc = alloc_fragment(f32, {rows, columns});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    copy(A(l, block(m, rows), block(step, 64)), a);
    copy(B(l, block(step, 64), block(n, columns)), b);
    gemm(a, b, acc);
    if (!bias_in_loop) continue;
    for (auto [i, j] : parallel(rows, columns)) acc(i, j) += Bias(step, (n * columns) + j);
  }
  copy(acc, C(l, block(m, rows), block(n, columns)));
  return k.finish();
}

TEST_P(Textbook, BatchedProducts) {
  expect_good(batched_gemm(128, 96, false));
  expect_good(batched_gemm(192, 192, false));
  expect_good(batched_gemm(96, 192, false));
}

TEST_P(Textbook, BiasInTheLoop) {
  expect_good(batched_gemm(128, 128, true));
  expect_as_ref(batched_gemm(128, 256, true));
}

Program window_attention(int64_t dim) {
  Kernel k("window_" + std::to_string(dim));
  auto [S, H] = k.dims(Size{"S", 300}, Size{"H", 1});
  const Expr window = k.scalar("window", i64, 100);
  auto Q = k.input("q", f16, {S, H, dim});
  auto K = k.input("k", f16, {S, H, dim});
  auto V = k.input("v", f16, {S, H, dim});
  auto O = k.output("o", f16, {S, H, dim});
  auto [m, h] = k.grid(ceildiv(S, 128), H);
  auto q = alloc_shared(f16, {128, dim});
  auto keys = alloc_shared(f16, {128, dim});
  auto values = alloc_shared(f16, {128, dim});
  auto scores = alloc_fragment(f32, {128, 128});
  auto weights = alloc_fragment(f16, {128, 128});
  auto acc = alloc_fragment(f32, {128, dim});
  auto top = alloc_fragment(f32, {128});
  auto old_top = alloc_fragment(f32, {128});
  auto sum = alloc_fragment(f32, {128});
  copy(Q(block(m, 128), h, all), q);
  clear(acc);
  clear(sum);
  fill(top, -1e30);
  for (const Expr n : pipelined(max((m * 128) - window, 0) / 128, m + 1)) {
    copy(K(block(n, 128), h, all), keys);
    copy(V(block(n, 128), h, all), values);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(128, 128)) {
      const Expr distance = ((m * 128) + i) - ((n * 128) + j);
      scores(i, j) =
          if_then_else(distance >= 0 && distance <= window, scores(i, j) * (1 / std::sqrt(dim)), -infinity);
    }
    copy(top, old_top);
    reduce_max(scores, top, 1, {.clear = false});
    for (auto [i, j] : parallel(128, 128)) scores(i, j) = exp(scores(i, j) - top(i));
    for (const Expr i : parallel(128)) sum(i) *= exp(old_top(i) - top(i));
    reduce_sum(scores, sum, 1, {.clear = false});
    for (auto [i, j] : parallel(128, dim)) acc(i, j) *= exp(old_top(i) - top(i));
    copy(scores, weights);
    gemm(weights, values, acc);
  }
  for (auto [i, j] : parallel(128, dim)) acc(i, j) /= sum(i);
  copy(acc, O(block(m, 128), h, all));
  return k.finish();
}

TEST_P(Textbook, SlidingWindowAttention) {
  for (const int64_t dim : {80, 96}) expect_good(window_attention(dim));
}

// A projection, then a rotary embedding that pairs column j with column j + 64.
Program rotated_product(const GridOptions& options) {
  Kernel k("rotated_product");
  const Expr M = k.dims(Size{"M", 300});
  auto X = k.input("x", f16, {M, 64});
  auto W = k.input("w", f16, {64, 128});
  auto Angles = k.input("angles", f32, {M, 64});
  auto Y = k.output("y", f16, {M, 256});
  const Expr m = k.grid(ceildiv(M, 128), options);
  auto x = alloc_shared(f16, {128, 64});
  auto w = alloc_shared(f16, {64, 128});
  auto acc = alloc_fragment(f32, {128, 128});
  copy(X(block(m, 128), all), x);
  copy(W, w);
  gemm(x, w, acc, {.clear = true});
  copy(acc, Y(block(m, 128), block(0, 128)));
  for (auto [i, j] : parallel(128, 64)) {
    const Expr factor = Angles((m * 128) + i, j);
    const Expr left = acc(i, j);
    const Expr right = acc(i, j + 64);
    acc(i, j) = left - (right * factor);
    acc(i, j + 64) = right + (left * factor);
  }
  gemm(x, w(all, block(0, 64)), acc(all, block(1, 64)));
  copy(acc, Y(block(m, 128), block(1, 128)));
  return k.finish();
}

TEST_P(Textbook, PartsOfAnAccumulatorStayInRegisters) {
  for (const Persistence persistence : {Persistence::off, Persistence::round_robin}) {
    const Program program = rotated_product({.persistence = persistence});
    expect_good(program);
    EXPECT_FALSE(contains(compile(program).emit(Form::cuda), "load_shared"));
  }
}

TEST_P(Textbook, AResidualIsLoadedAndTheSumStoredByTma) {
  for (const bool in_place : {false, true}) {
    Kernel k("residual");
    auto [M, N, K] = k.dims(Size{"M", 700}, Size{"N", 264}, Size{"K", 136});
    auto X = k.input("x", f16, {M, K});
    auto W = k.input("w", f16, {K, N});
    auto Y = k.inout("y", f16, {M, N});
    auto R = in_place ? Y : k.input("r", f16, {M, N});
    auto [m, n] = k.grid(ceildiv(M, 128), ceildiv(N, 256));
    auto x = alloc_shared(f16, {128, 64});
    auto w = alloc_shared(f16, {64, 256});
    auto acc = alloc_fragment(f32, {128, 256});
    clear(acc);
    for (const Expr step : pipelined(ceildiv(K, 64))) {
      copy(X(block(m, 128), block(step, 64)), x);
      copy(W(block(step, 64), block(n, 256)), w);
      gemm(x, w, acc);
    }
    for (auto [i, j] : parallel(128, 256))
      Y(m * 128 + i, n * 256 + j) = acc(i, j) + R(m * 128 + i, n * 256 + j);
    const Program program = k.finish();
    expect_good(program);
    const std::string ptx = compile(program).emit(Form::ptx);
    EXPECT_FALSE(contains(ptx, "ld.global"));
    EXPECT_FALSE(contains(ptx, "st.global"));
  }
}

TEST_P(Textbook, InterleavedPairsMoveAsVectors) {
  Kernel k("rotary");
  const Expr T = k.dims(Size{"T", 5});
  auto X = k.inout("x", bf16, {T, 16, 128});
  auto C = k.input("c", f32, {T, 64});
  const Expr t = k.grid(T);
  for (auto [h, d] : parallel(16, 64)) {
    const Expr even = X(t, h, 2 * d);
    const Expr odd = X(t, h, 2 * d + 1);
    X(t, h, 2 * d) = even * C(t, d) - odd;
    X(t, h, 2 * d + 1) = odd * C(t, d) + even;
  }
  const Program program = k.finish();
  expect_good(program);
  const std::string ptx = compile(program).emit(Form::ptx);
  EXPECT_TRUE(contains(ptx, "st.global.v4"));
  EXPECT_FALSE(contains(ptx, "global.u16"));
}

// The first bound is the tensor's own, and the second is not.
TEST_P(Textbook, BoundsChecksCostNoVectors) {
  for (const int64_t margin : {0, 3}) {
    Kernel k("checked");
    auto [M, N] = k.dims(Size{"M", 40}, Size{"N", 264});
    auto X = k.input("x", f16, {M, N});
    auto Y = k.inout("y", f16, {M, N});
    auto [m, n] = k.grid(ceildiv(M, 32), ceildiv(N, 128));
    for (auto [i, j] : parallel(32, 128)) {
      const Expr row = m * 32 + i;
      const Expr column = n * 128 + j;
      when(row < M && column < N - margin, [&] { Y(row, column) = X(row, column) + 1; });
    }
    const Program program = k.finish();
    expect_good(program);
    const std::string ptx = compile(program).emit(Form::ptx);
    EXPECT_TRUE(contains(ptx, "st.global.v4"));
    EXPECT_EQ(contains(ptx, "st.global.u16"), margin > 0);
  }
}

TEST_P(Textbook, FewBlocksLoadAhead) {
  Kernel k("column_sums");
  auto [M, N] = k.dims(Size{"M", 1000}, Size{"N", 200});
  auto X = k.input("x", bf16, {M, N});
  auto Y = k.output("y", f32, {N});
  const Expr n = k.grid(ceildiv(N, 64));
  auto x = alloc_fragment(f32, {128, 64});
  auto sum = alloc_fragment(f32, {64});
  clear(sum);
  for (const Expr step : pipelined(ceildiv(M, 128))) {
    copy(X(block(step, 128), block(n, 64)), x);
    reduce_sum(x, sum, 0, {.clear = false});
  }
  copy(sum, Y(block(n, 64)));
  const Program program = k.finish();
  expect_good(program);
  EXPECT_TRUE(contains(compile(program).emit(Form::ptx), "cp.async.bulk.tensor"));
}

TEST_P(Textbook, EveryByteBecomesAFloatExactly) {
  for (const auto& [from, least] : {std::pair(i8, -128), std::pair(u8, 0)}) {
    for (const DType to : {f16, bf16, f32}) {
      Kernel k("widen");
      auto X = k.input("x", from, {256});
      auto Y = k.output("y", to, {256});
      k.grid(1, {.threads = 32});
      copy(X, Y);
      std::vector<double> bytes(256);
      std::iota(bytes.begin(), bytes.end(), least);
      const HostTensor x(from, {256});
      const HostTensor y(to, {256});
      x.assign(bytes);
      compile(k.finish()).run({x, y});
      EXPECT_EQ(y.values(), bytes);
    }
  }
}

}  // namespace
}  // namespace tl::test
