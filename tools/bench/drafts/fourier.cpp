// The discrete Fourier transform of each row of 1024 complex numbers, by Stockham's radix-2 passes.
#include <tl/dsl.h>

using namespace tl;

Program fourier() {
  constexpr int64_t N = 1024;
  Kernel k("fourier");
  const Expr M = k.dims(Size{"M", 32768});
  auto X = k.input("x", f32, {M, N, 2});
  auto Roots = k.input("roots", f32, {N / 2, 2});  // exp(-2 pi i k / N)
  auto Y = k.output("y", f32, {M, N, 2});
  const Expr m = k.grid(M);

  std::vector<Buffer> passes = {alloc_fragment(f32, {N, 2}, "x")};
  copy(X(m, all, all), passes.back());
  for (int64_t size = 1; size < N; size *= 2) {
    const Buffer from = passes.back();
    const Buffer to = passes.emplace_back(alloc_fragment(f32, {N, 2}, "pass"));
    for (const Expr j : parallel(N / 2)) {
      const Expr root = j % size * (N / 2 / size);
      const Expr re = from(j + N / 2, 0) * Roots(root, 0) - from(j + N / 2, 1) * Roots(root, 1);
      const Expr im = from(j + N / 2, 0) * Roots(root, 1) + from(j + N / 2, 1) * Roots(root, 0);
      const Expr low = j / size * 2 * size + j % size;
      to(low, 0) = from(j, 0) + re;
      to(low, 1) = from(j, 1) + im;
      to(low + size, 0) = from(j, 0) - re;
      to(low + size, 1) = from(j, 1) - im;
    }
  }
  copy(passes.back(), Y(m, all, all));
  return k.finish();
}
TL_PROGRAM(fourier, "a fast Fourier transform of each row", fourier);
