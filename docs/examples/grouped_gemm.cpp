// The products of a mixture of experts. The rows of x are sorted by expert: expert e has counts[e] of them,
// and multiplies them by w[e]^T. Rows of y beyond the sum of the counts are not written.
#include <tl/dsl.h>

using namespace tl;

Program grouped_gemm(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", bf16, "x");
  const int64_t E = parameters.extent("experts", 8, "w", 0);

  Kernel k("grouped_gemm");
  auto [T, N, K] = k.dims(Size{"T", 8192}, Size{"N", 4096}, Size{"K", 4096});
  auto X = k.input("x", dtype, {T, K});
  auto W = k.input("w", dtype, {E, N, K});
  auto Counts = k.input("counts", i32, {E});
  auto Y = k.output("y", dtype, {T, N});
  // For each tile of rows: its expert, its first row, and how many rows it has. Spare tiles have none.
  const Expr tiles = T / 128 + E;
  auto Plan = k.workspace("plan", i32, {tiles, 3});

  const Expr part = k.grid(ceildiv(tiles, 128));
  auto row_ends = alloc_shared(i32, {E});
  auto tile_ends = alloc_shared(i32, {E});
  for (const Expr e : parallel(E)) {
    row_ends(e) = max(Counts(e), 0);
    tile_ends(e) = ceildiv(row_ends(e), 128);
  }
  cumsum(row_ends, row_ends, 0);
  cumsum(tile_ends, tile_ends, 0);
  for (const Expr i : parallel(128)) {
    const Expr tile = part * 128 + i;
    Var e = 0;
    loop_while([&] { return e < E - 1 && tile_ends(e) <= tile; }, [&] { e += 1; });
    const Expr skipped = (tile - if_then_else(e > 0, tile_ends(max(e - 1, 0)), 0)) * 128;
    Plan(tile, 0) = e;
    Plan(tile, 1) = if_then_else(e > 0, row_ends(max(e - 1, 0)), 0) + skipped;
    Plan(tile, 2) = clamp(Counts(e) - skipped, 0, 128);
  }

  // Narrow bands keep the weights of few experts in the L2 cache at a time.
  auto [m, n] = k.grid(tiles, ceildiv(N, 256), {.group = 12});
  auto x = alloc_shared(dtype, {128, 64});
  auto w = alloc_shared(dtype, {256, 64});
  auto acc = alloc_fragment(f32, {128, 256});
  const Expr expert = Plan(m, 0);
  const Expr first = max(Plan(m, 1), 0);  // TMA stores only where it is known that no index is negative
  const Expr rows = Plan(m, 2);

  clear(acc);
  for (const Expr step : pipelined(if_then_else(rows > 0, ceildiv(K, 64), 0))) {
    copy(X(range(first, 128), block(step, 64)), x);
    copy(W(expert, block(n, 256), block(step, 64)), w);
    gemm(x, w, acc, {.transpose_b = true});
  }
  const auto store_whole = [&] { copy(acc, Y(range(first, 128), block(n, 256))); };
  when(rows == 128, store_whole, [&] {
    for (auto [i, j] : parallel(128, 256))
      when(i < rows, [&, i = i, j = j] { Y(first + i, n * 256 + j) = acc(i, j); });
  });
  return k.finish();
}
TL_PROGRAM(grouped_gemm, "the products of a mixture of experts, with ragged groups", grouped_gemm);
