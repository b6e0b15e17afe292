// c = a b^T for 8-bit floats, with a scale for each 1 x 128 block of a and each 128 x 128 block of b.
#include <tl/dsl.h>

#include <array>

using namespace tl;

Program fp8_block_gemm(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", e4m3, "a");
  constexpr int64_t kSteps = 16;  // whose scales are loaded together

  Kernel k("fp8_block_gemm");
  auto [M, N, K] = k.dims(Size{"M", 4096}, Size{"N", 4096}, Size{"K", 4096});
  auto A = k.input("a", dtype, {M, K});
  auto B = k.input("b", dtype, {N, K});
  auto ScaleA = k.input("scale_a", f32, {M, ceildiv(K, 128)});
  auto ScaleB = k.input("scale_b", f32, {ceildiv(N, 128), ceildiv(K, 128)});
  auto C = k.output("c", bf16, {M, N});
  auto [m, n] = k.grid(ceildiv(M, 128), ceildiv(N, 256), {.cluster = 2});

  auto a = alloc_shared(dtype, {128, 128});
  auto b = alloc_shared(dtype, {256, 128});
  auto scales_a = alloc_shared(f32, {128, kSteps});
  auto scales_b = alloc_shared(f32, {2, kSteps});
  const std::array scales = {alloc_fragment(f32, {128}, "scales0"), alloc_fragment(f32, {128}, "scales1")};
  auto part = alloc_fragment(f32, {128, 128});
  // The registers have room for the sums of two blocks of b, and for the product with one of them.
  auto acc = alloc_fragment(f32, {128, 256});

  clear(acc);
  const Expr steps = ceildiv(K, 128);
  for (const Expr run : pipelined(ceildiv(steps, kSteps), {.num_stages = 2})) {
    copy(ScaleA(block(m, 128), block(run, kSteps)), scales_a);
    copy(ScaleB(block(n, 2), block(run, kSteps)), scales_b);
    for (const Expr step : pipelined(min(steps - run * kSteps, kSteps), {.num_stages = 4})) {
      // Shared memory is slow to answer while a product reads it, so these come first.
      for (const int half : {0, 1})
        for (const Expr i : parallel(128)) scales[half](i) = scales_a(i, step) * scales_b(half, step);
      copy(A(block(m, 128), block(run * kSteps + step, 128)), a);
      copy(B(block(n, 256), block(run * kSteps + step, 128)), b);
      // These sums are in full f32, which the tensor cores' own sum of 8-bit floats is not.
      for (const int half : {0, 1}) {
        gemm(a, b(block(half, 128), all), part, {.transpose_b = true, .clear = true});
        for (auto [i, j] : parallel(128, 128)) acc(i, half * 128 + j) += part(i, j) * scales[half](i);
      }
    }
  }
  copy(acc, C(block(m, 128), block(n, 256)));
  return k.finish();
}
TL_PROGRAM(fp8_block_gemm, "product of 8-bit floats with a scale for each block", fp8_block_gemm);
