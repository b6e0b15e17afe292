// The time of the compiler's passes grows about linearly with the size of a program.
#include <gtest/gtest.h>
#include <tl/dsl.h>
#include <tl/runtime.h>

#include <ctime>
#include <iostream>

namespace tl {
namespace {

// Attention, in `loops` pipelined loops one after another, each of which takes `steps` blocks of keys a trip.
// `extra` more statements work on the scores of each.
Program attention(int loops, int steps, int extra) {
  Kernel k("attention");
  auto [S, H] = k.dims("S", "H");
  auto Q = k.input("q", f16, {S, H, 64});
  auto K = k.input("k", f16, {S, H, 64});
  auto V = k.input("v", f16, {S, H, 64});
  auto O = k.output("o", f16, {S, H, 64});
  auto [m, h] = k.grid(ceildiv(S, 128), H);
  auto q = alloc_shared(f16, {128, 64});
  auto acc = alloc_fragment(f32, {128, 64});
  auto top = alloc_fragment(f32, {128});
  auto sum = alloc_fragment(f32, {128});
  copy(Q(block(m, 128), h, all), q);
  clear(acc);
  clear(sum);
  fill(top, -infinity);

  const auto attend = [&, h = h, S = S](const Expr& n) {
    auto keys = alloc_shared(f16, {32, 64});
    auto values = alloc_shared(f16, {32, 64});
    auto s = alloc_fragment(f32, {128, 32});
    auto p = alloc_fragment(f16, {128, 32});
    auto rescale = alloc_fragment(f32, {128});
    copy(K(block(n, 32), h, all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    for (int count = 0; count < extra; ++count)
      for (auto [i, j] : parallel(128, 32)) s(i, j) = tanh(s(i, j)) + count;
    for (auto [i, j] : parallel(128, 32)) s(i, j) = if_then_else(n * 32 + j < S, s(i, j), -infinity);
    copy(top, rescale);
    reduce_max(s, top, 1, {.clear = false});
    for (const Expr i : parallel(128)) rescale(i) = exp2(rescale(i) - top(i));
    for (const Expr i : parallel(128)) sum(i) *= rescale(i);
    for (auto [i, j] : parallel(128, 32)) s(i, j) = exp2(s(i, j) - top(i));
    reduce_sum(s, sum, 1, {.clear = false});
    copy(s, p);
    for (auto [i, j] : parallel(128, 64)) acc(i, j) *= rescale(i);
    copy(V(block(n, 32), h, all), values);
    gemm(p, values, acc);
  };
  const Expr trips = ceildiv(S, 32 * loops * steps);
  for (int loop = 0; loop < loops; ++loop) {
    for (const Expr trip : pipelined(loop * trips, (loop + 1) * trips))
      for (int step = 0; step < steps; ++step) attend(trip * steps + step);
  }
  for (auto [i, j] : parallel(128, 64)) acc(i, j) /= sum(i);
  copy(acc, O(block(m, 128), h, all));
  return k.finish();
}

Program products_in_one_loop(int count) {
  Kernel k("products");
  const Expr K = k.dims("K");
  auto A = k.input("a", f16, {128, K});
  auto C = k.output("c", f32, {128, 128});
  k.grid(1);
  auto a = alloc_shared(f16, {128, 64});
  auto acc = alloc_fragment(f32, {128, 128});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    copy(A(all, block(step, 64)), a);
    for (int product = 0; product < count; ++product) gemm(a, a, acc, {.transpose_b = true});
  }
  copy(acc, C);
  return k.finish();
}

// Processor time, and the least of a few tries, so that other work on the machine hardly counts.
double milliseconds_to_cuda(const Program& program) {
  double least = infinity;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::clock_t start = std::clock();
    std::ignore = CompiledProgram(program).emit(Form::cuda);
    least = std::min(least, 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

// Linear growth would give a ratio of 10, and quadratic growth 100.
void expect_about_linear(const Program& tenfold, const Program& single = attention(1, 1, 0)) {
  const double small = milliseconds_to_cuda(single);
  const double large = milliseconds_to_cuda(tenfold);
  std::cout << small << " ms, and " << large << " ms for ten times the statements\n";
  EXPECT_LT(large / small, 25);
}

TEST(CompileTime, TenLoops) { expect_about_linear(attention(10, 1, 0)); }
TEST(CompileTime, TenStepsInOneLoop) { expect_about_linear(attention(1, 10, 0)); }
TEST(CompileTime, ManyProducts) { expect_about_linear(products_in_one_loop(250), products_in_one_loop(25)); }
TEST(CompileTime, ManyStatementsOnOneFragment) { expect_about_linear(attention(1, 1, 9 * 13)); }

}  // namespace
}  // namespace tl
