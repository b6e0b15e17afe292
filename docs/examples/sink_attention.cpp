// Attention with a sink: each head has a learned score that joins every row's softmax and has no value.
#include <tl/dsl.h>

#include <cmath>

using namespace tl;

Program sink_attention(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "q");
  const int64_t D = parameters.extent("head_dim", 128, "q", 3);

  Kernel k("sink_attention");
  auto [B, Sq, Sk, H] = k.dims(Size{"B", 4}, Size{"Sq", 4096}, Size{"Sk", 4096}, Size{"H", 16});
  auto Q = k.input("q", dtype, {B, Sq, H, D});
  auto K = k.input("k", dtype, {B, Sk, H, D});
  auto V = k.input("v", dtype, {B, Sk, H, D});
  auto Sink = k.input("sink", f32, {H});
  auto O = k.output("o", dtype, {B, Sq, H, D});
  auto [m, h, b] = k.grid(ceildiv(Sq, 128), H, B);

  auto q = alloc_shared(dtype, {128, D});
  auto keys = alloc_shared(dtype, {128, D});
  auto values = alloc_shared(dtype, {128, D});
  auto scores = alloc_fragment(f32, {128, 128});
  auto weights = alloc_fragment(dtype, {128, 128});
  auto acc = alloc_fragment(f32, {128, D});
  auto row_max = alloc_fragment(f32, {128});
  auto old_max = alloc_fragment(f32, {128});
  auto row_sum = alloc_fragment(f32, {128});
  auto rescale = alloc_fragment(f32, {128});
  const double scale = 1 / std::sqrt(D);

  copy(Q(b, block(m, 128), h, all), q);
  clear(acc);
  // The online softmax starts as if it had seen the sink.
  fill(row_max, Sink(h));
  fill(row_sum, 1);
  for (const Expr n : pipelined(ceildiv(Sk, 128))) {
    copy(K(b, block(n, 128), h, all), keys);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(128, 128))
      scores(i, j) = if_then_else(n * 128 + j < Sk, scores(i, j) * scale, -infinity);
    copy(row_max, old_max);
    reduce_max(scores, row_max, 1, {.clear = false});
    for (const Expr i : parallel(128)) {
      rescale(i) = exp(old_max(i) - row_max(i));
      row_sum(i) *= rescale(i);
    }
    for (auto [i, j] : parallel(128, 128)) scores(i, j) = exp(scores(i, j) - row_max(i));
    reduce_sum(scores, row_sum, 1, {.clear = false});
    copy(scores, weights);
    for (auto [i, j] : parallel(128, D)) acc(i, j) *= rescale(i);
    copy(V(b, block(n, 128), h, all), values);
    gemm(weights, values, acc);
  }
  for (auto [i, j] : parallel(128, D)) acc(i, j) /= row_sum(i);
  copy(acc, O(b, block(m, 128), h, all));
  return k.finish();
}

TL_PROGRAM(sink_attention, "softmax attention with a learned sink for each head", sink_attention);
