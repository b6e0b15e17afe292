// RMSNorm with a residual: h = x + residual, and y = weight h / sqrt(mean(h^2) + eps) in each row.
#include <tl/dsl.h>

#include <algorithm>
#include <bit>

using namespace tl;

Program rms_norm(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "x");
  const int64_t N = parameters.extent("N", 4096, "x", 1);
  if (N < 1) throw Error("rms_norm: rows cannot be empty");
  // The compiler spreads a long row over a cluster, where the target has them.
  const int64_t width = std::min<int64_t>(N, parameters.arch() == "sm_90a" ? 131072 : 16384);
  const int64_t pieces = ceildiv(N, width);
  const int64_t rows = std::max<int64_t>(std::bit_floor<uint64_t>(1024 / N), 1);

  Kernel k("rms_norm");
  const Expr M = k.dims(Size{"M", 1024});
  auto X = k.input("x", dtype, {M, N});
  auto Residual = k.input("residual", dtype, {M, N});
  auto Weight = k.input("weight", dtype, {N});
  auto H = k.output("h", dtype, {M, N});
  auto Y = k.output("y", dtype, {M, N});
  const Expr eps = k.scalar("eps", f32, 1e-6);
  const Expr m = k.grid(ceildiv(M, rows));

  auto h = alloc_fragment(dtype, {rows, width});
  auto sum = alloc_fragment(f32, {rows});
  clear(sum);
  for (const Expr n : serial(pieces)) {
    for (auto [i, j] : parallel(rows, width))
      h(i, j) = X(m * rows + i, n * width + j) + Residual(m * rows + i, n * width + j);
    copy(h, H(block(m, rows), block(n, width)));
    const auto square = [&](const Expr& i, const Expr& j) { return cast(f32, h(i, j)) * h(i, j); };
    reduce_sum(computed(f32, {rows, width}, square), sum, 1, {.clear = false});
  }
  // The last piece is still in the registers. The others are read back.
  for (const Expr done : serial(pieces)) {
    const Expr n = pieces - 1 - done;
    when(done > 0, [&] { copy(H(block(m, rows), block(n, width)), h); });
    for (auto [i, j] : parallel(rows, width))
      Y(m * rows + i, n * width + j) =
          h(i, j) * rsqrt(sum(i) * (1.0 / static_cast<double>(N)) + eps) * Weight(n * width + j);
  }
  return k.finish();
}
TL_PROGRAM(rms_norm, "RMSNorm of x + residual", rms_norm);
