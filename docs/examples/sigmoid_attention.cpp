// Sigmoid attention: o = sigmoid(scale q k^T - log Sk) v. No row is normalised, so no state is carried.
#include <tl/dsl.h>

#include <cmath>

using namespace tl;

Program sigmoid_attention(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "q");
  const int64_t D = parameters.extent("head_dim", 128, "q", 3);

  Kernel k("sigmoid_attention");
  auto [B, Sq, Sk, H] = k.dims(Size{"B", 4}, Size{"Sq", 4096}, Size{"Sk", 4096}, Size{"H", 16});
  auto Q = k.input("q", dtype, {B, Sq, H, D});
  auto K = k.input("k", dtype, {B, Sk, H, D});
  auto V = k.input("v", dtype, {B, Sk, H, D});
  auto O = k.output("o", dtype, {B, Sq, H, D});
  auto [m, h, b] = k.grid(ceildiv(Sq, 128), H, B);

  auto q = alloc_shared(dtype, {128, D});
  auto keys = alloc_shared(dtype, {128, D});
  auto values = alloc_shared(dtype, {128, D});
  auto scores = alloc_fragment(f32, {128, 128});
  auto weights = alloc_fragment(dtype, {128, 128});
  auto acc = alloc_fragment(f32, {128, D});
  const double scale = 1 / std::sqrt(D);
  const Expr bias = -log(Sk);

  copy(Q(b, block(m, 128), h, all), q);
  clear(acc);
  // Values past the last key read as 0, so a ragged block needs no mask.
  for (const Expr n : pipelined(ceildiv(Sk, 128))) {
    copy(K(b, block(n, 128), h, all), keys);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(128, 128)) weights(i, j) = sigmoid(scores(i, j) * scale + bias);
    copy(V(b, block(n, 128), h, all), values);
    gemm(weights, values, acc);
  }
  copy(acc, O(b, block(m, 128), h, all));
  return k.finish();
}

TL_PROGRAM(sigmoid_attention, "attention with a sigmoid in place of the softmax", sigmoid_attention);
