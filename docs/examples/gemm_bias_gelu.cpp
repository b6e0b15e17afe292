// c = gelu(a b + bias), with the exact GELU: x (1 + erf(x / sqrt 2)) / 2.
#include <tl/dsl.h>

#include <numbers>

using namespace tl;

Program gemm_bias_gelu(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "a");

  Kernel k("gemm_bias_gelu");
  auto [M, N, K] = k.dims(Size{"M", 4096}, Size{"N", 4096}, Size{"K", 4096});
  auto A = k.input("a", dtype, {M, K});
  auto B = k.input("b", dtype, {K, N});
  auto Bias = k.input("bias", dtype, {N});
  auto C = k.output("c", dtype, {M, N});
  auto [m, n] = k.grid(ceildiv(M, 128), ceildiv(N, 256));

  auto a = alloc_shared(dtype, {128, 64});
  auto b = alloc_shared(dtype, {64, 256});
  auto acc = alloc_fragment(f32, {128, 256});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    copy(A(block(m, 128), block(step, 64)), a);
    copy(B(block(step, 64), block(n, 256)), b);
    gemm(a, b, acc);
  }
  for (auto [i, j] : parallel(128, 256)) {
    const Expr x = acc(i, j) + Bias(n * 256 + j);
    acc(i, j) = 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2)));
  }
  copy(acc, C(block(m, 128), block(n, 256)));
  return k.finish();
}

TL_PROGRAM(gemm_bias_gelu, "matrix product followed by a bias and GELU", gemm_bias_gelu);
