// The softmax of each row. Rows that fit the registers are read once, and longer ones twice.
#include <tl/dsl.h>

#include <algorithm>
#include <bit>

using namespace tl;

namespace {

constexpr int64_t kChunk = 8192;

void short_rows(Kernel& k, const Expr& M, int64_t N, const Buffer& X, const Buffer& Y) {
  const int64_t rows = std::max<int64_t>(std::bit_floor<uint64_t>(4096 / N), 1);
  const Expr m = k.grid(ceildiv(M, rows));
  auto x = alloc_fragment(f32, {rows, N});
  auto peak = alloc_fragment(f32, {rows});
  auto sum = alloc_fragment(f32, {rows});
  copy(X(block(m, rows), all), x);
  reduce_max(x, peak, 1);
  for (auto [i, j] : parallel(rows, N)) x(i, j) = exp(x(i, j) - peak(i));
  reduce_sum(x, sum, 1);
  for (auto [i, j] : parallel(rows, N)) Y(m * rows + i, j) = x(i, j) * (1 / sum(i));
}

// Each of 512 lanes keeps the maximum and the sum of its own elements, so the first loop needs no barrier.
void long_rows(Kernel& k, const Expr& M, int64_t N, const Buffer& X, const Buffer& Y) {
  constexpr int64_t kLanes = 512;
  constexpr int64_t kEach = kChunk / kLanes;
  const Expr m = k.grid(M, {.threads = kLanes});
  auto chunk = alloc_shared(X.dtype(), {kChunk});
  auto peaks = alloc_fragment(f32, {kLanes});
  auto sums = alloc_fragment(f32, {kLanes});
  auto x = alloc_fragment(f32, {kLanes, kEach});
  auto part = alloc_fragment(f32, {kLanes});
  annotate_layout(x, make_fragment_layout({{kEach, 1, 1}}, {{32, 0, 1}}, {{kLanes / 32, 0, 32}}));
  fill(peaks, std::numeric_limits<float>::lowest());
  clear(sums);
  for (const Expr n : pipelined(ceildiv(N, kChunk), {.num_stages = 6})) {
    copy(X(m, block(n, kChunk)), chunk);
    for (auto [i, j] : parallel(kLanes, kEach)) {
      const Expr place = i * kEach + j;
      x(i, j) = if_then_else(n * kChunk + place < N, cast(f32, chunk(place)), -infinity);
    }
    reduce_max(x, part, 1);
    for (const Expr i : parallel(kLanes)) {
      const Expr higher = max(peaks(i), part(i));
      sums(i) *= exp(peaks(i) - higher);
      peaks(i) = higher;
    }
    for (auto [i, j] : parallel(kLanes, kEach)) x(i, j) = exp(x(i, j) - peaks(i));
    reduce_sum(x, sums, 1, {.clear = false});
  }
  auto peak = alloc_fragment(f32, {1});
  auto sum = alloc_fragment(f32, {1});
  reduce_max(peaks, peak, 0);
  for (const Expr i : parallel(kLanes)) sums(i) *= exp(peaks(i) - peak(0));
  reduce_sum(sums, sum, 0);
  // From the end, which is the likeliest to be still in the L2 cache.
  for (const Expr step : pipelined(ceildiv(N, kChunk), {.num_stages = 6})) {
    const Expr n = ceildiv(N, kChunk) - 1 - step;
    copy(X(m, block(n, kChunk)), chunk);
    for (const Expr j : parallel(kChunk)) Y(m, n * kChunk + j) = exp(chunk(j) - peak(0)) * (1 / sum(0));
  }
}

}  // namespace

Program softmax(Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype", f16, "x");
  const int64_t N = parameters.extent("N", 4096, "x", 1);
  if (N < 1) throw Error("softmax: rows cannot be empty");
  Kernel k("softmax");
  const Expr M = k.dims(Size{"M", 1024});
  auto X = k.input("x", dtype, {M, N});
  auto Y = k.output("y", dtype, {M, N});
  // The compiler spreads a long row over a cluster, where the target has them.
  const int64_t longest_held = parameters.arch() == "sm_90a" ? 131072 : 16384;
  (N <= longest_held ? short_rows : long_rows)(k, M, N, X, Y);
  return k.finish();
}
TL_PROGRAM(softmax, "the softmax of each row", softmax);
