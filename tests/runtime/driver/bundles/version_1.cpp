// The program in version_1.tlcb, whose plans have every kind of argument. The bundle is never written again.
#include <tl/dsl.h>

using namespace tl;

Program stored() {
  Kernel k("stored");
  const Expr rows = k.dims(Size{"rows", 256});
  const Expr scale = k.scalar("scale", f32, 0.5);
  auto x = k.input("x", f16, {rows, 128});
  auto products = k.workspace("products", f32, {rows, 64});
  auto y = k.output("y", f32, {rows});
  k.require(rows % 2 == 0, "rows is even");

  const Expr m = k.grid(ceildiv(rows, 64), {.persistence = Persistence::queue});
  auto tile = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(2)) {
    copy(x(block(m, 64), block(step, 64)), tile);
    gemm(tile, tile, acc, {.transpose_b = true});
  }
  copy(acc, products(block(m, 64), block(0, 64)));

  const Expr row = k.grid(rows);
  check(products(row, 0) == products(row, 0), "x has no NaN");
  y(row) = products(row, 0) * scale;
  return k.finish();
}

TL_PROGRAM(stored, "is kept as a bundle", stored);
