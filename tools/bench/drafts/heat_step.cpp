// One explicit step of the heat equation on a grid whose surroundings are at 0.
#include <tl/dsl.h>

using namespace tl;

Program heat_step() {
  Kernel k("heat_step");
  auto [H, W] = k.dims(Size{"H", 8192}, Size{"W", 8192});
  auto U = k.input("u", f32, {H, W});
  auto Next = k.output("next", f32, {H, W});
  auto [n, m] = k.grid(ceildiv(W, 128), ceildiv(H, 32));

  auto u = alloc_shared(f32, {34, 130});
  copy(U(range(m * 32 - 1, 34), range(n * 128 - 1, 130)), u);
  for (auto [i, j] : parallel(32, 128)) {
    const Expr around = u(i, j + 1) + u(i + 2, j + 1) + u(i + 1, j) + u(i + 1, j + 2);
    Next(m * 32 + i, n * 128 + j) = 0.6 * u(i + 1, j + 1) + 0.1 * around;
  }
  return k.finish();
}
TL_PROGRAM(heat_step, "a five-point stencil", heat_step);
