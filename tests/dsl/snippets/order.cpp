// Prints a program whose statements leave the order of their arguments to the host compiler.
#include <tl/dsl.h>

#include <cstdio>

using namespace tl;

int main() {
  Kernel k("order");
  auto [M, N] = k.dims("M", "N");
  auto X = k.input("x", f32, {M + 1, N * 2});
  auto Y = k.output("y", f32, {M * 3, N + 4});
  auto [m, n] = k.grid(ceildiv(M, 8), ceildiv(N, 16), {.threads = 64});

  auto left = alloc_shared(f32, {8, 16}), right = alloc_fragment(f32, {8, 16});
  copy(X(block(m, 8), block(n, 16)), left);
  copy(X(range(m + 1, 8), range(n - 1, 16)), right(all, all));
  Var low = min(X(m, 0), X(0, n)), high(f32, 2);
  for (const Expr step : pipelined(m + 1, n * 2, {.num_stages = 2})) {
    when(low < high && !(X(step, m) > X(n, step)), [&] { low += fma(high, X(step, 1), X(2, step)); });
  }
  for (auto [i, j] : parallel(8, 16)) {
    right(i, j) += if_then_else(i < j || m == n, exp(left(i, j)) * low, left(7 - i, j) / high);
    print("{} {}", right(i, j) + 1, left(i, 15 - j) - 2);
  }
  copy(right(range(0, 4), all), Y(block(m, 4), block(n, 16)));
  return std::fputs(k.finish().tile_ir.c_str(), stdout) < 0 ? 1 : 0;
}
