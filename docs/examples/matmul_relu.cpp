// c = max(a b, 0). Try `tlc run docs/examples/matmul_relu.cpp --check`.
#include <tl/dsl.h>

using namespace tl;

Program matmul_relu(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "a");

  Kernel k("matmul_relu");
  auto [M, N, K] = k.dims(Size{"M", 512}, Size{"N", 512}, Size{"K", 512});  // bound at launch
  auto A = k.input("a", dtype, {M, K});
  auto B = k.input("b", dtype, {K, N});
  auto C = k.output("c", dtype, {M, N});
  auto [m, n] = k.grid(ceildiv(M, 128), ceildiv(N, 256));

  auto a = alloc_shared(dtype, {128, 64});
  auto b = alloc_shared(dtype, {64, 256});
  auto acc = alloc_fragment(f32, {128, 256});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64), {.num_stages = 4})) {
    copy(A(block(m, 128), block(step, 64)), a);
    copy(B(block(step, 64), block(n, 256)), b);
    gemm(a, b, acc);
  }
  for (auto [i, j] : parallel(128, 256)) acc(i, j) = max(acc(i, j), 0);
  copy(acc, C(block(m, 128), block(n, 256)));
  return k.finish();
}

TL_PROGRAM(matmul_relu, "matrix product followed by ReLU", matmul_relu);
