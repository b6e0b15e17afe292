// Attention on the language's online softmax, with or without a causal mask.
#include <tl/dsl.h>

#include <cmath>

using namespace tl;

Program flash_attention(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "q");
  const int64_t D = parameters.extent("head_dim", 128, "q", 3);
  const bool causal = parameters.flag("causal", false);
  const int64_t block_m = parameters.integer("block_m", D <= 64 ? 256 : 128);
  const int64_t block_n = parameters.integer("block_n", D == 128 ? 128 : 64);

  Kernel k("flash_attention");
  auto [B, Sq, Sk, H] = k.dims(Size{"B", 4}, Size{"Sq", 4096}, Size{"Sk", 4096}, Size{"H", 16});
  auto Q = k.input("q", dtype, {B, Sq, H, D});
  auto K = k.input("k", dtype, {B, Sk, H, D});
  auto V = k.input("v", dtype, {B, Sk, H, D});
  auto O = k.output("o", dtype, {B, Sq, H, D});
  auto [m, h, b] = k.grid(ceildiv(Sq, block_m), H, B);

  auto q = alloc_shared(dtype, {block_m, D});
  auto keys = alloc_shared(dtype, {block_n, D});
  auto values = alloc_shared(dtype, {block_n, D});
  auto scores = alloc_fragment(f32, {block_m, block_n});
  auto weights = alloc_fragment(dtype, {block_m, block_n});
  auto acc = alloc_fragment(f32, {block_m, D});
  const OnlineSoftmax softmax(block_m, 1 / std::sqrt(D));

  copy(Q(b, block(m, block_m), h, all), q);
  clear(acc);
  for (const Expr n : pipelined(ceildiv(causal ? min((m + 1) * block_m, Sk) : Sk, block_n))) {
    copy(K(b, block(n, block_n), h, all), keys);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(block_m, block_n)) {
      const Expr key = n * block_n + j;
      scores(i, j) =
          if_then_else(causal ? key < Sk && key <= m * block_m + i : key < Sk, scores(i, j), -infinity);
    }
    softmax.weigh(scores);
    copy(scores, weights);
    softmax.rescale(acc);
    copy(V(b, block(n, block_n), h, all), values);
    gemm(weights, values, acc);
  }
  softmax.normalize(acc);
  copy(acc, O(b, block(m, block_m), h, all));
  return k.finish();
}

TL_PROGRAM(flash_attention, "attention on the online softmax", flash_attention);
