// The assignment step of k-means: the index of the centroid that is nearest to each point.
#include <tl/dsl.h>

using namespace tl;

Program nearest_centroid() {
  Kernel k("nearest_centroid");
  auto [M, C] = k.dims(Size{"M", 262144}, Size{"C", 4096});
  auto X = k.input("x", f16, {M, 128});
  auto Centroids = k.input("centroids", f16, {C, 128});
  auto Squares = k.input("squares", f32, {C});  // of each centroid's length
  auto Label = k.output("label", i32, {M});
  auto Score = k.output("score", f32, {M});  // the squared distance, less the point's own square
  const Expr m = k.grid(ceildiv(M, 128));

  auto x = alloc_shared(f16, {128, 128});
  auto centroids = alloc_shared(f16, {128, 128});
  auto scores = alloc_fragment(f32, {128, 128});
  auto least = alloc_fragment(f32, {128});
  auto place = alloc_fragment(i32, {128});
  auto best = alloc_fragment(f32, {128});
  auto label = alloc_fragment(i32, {128});
  copy(X(block(m, 128), all), x);
  fill(best, infinity);
  clear(label);
  for (const Expr n : pipelined(ceildiv(C, 128))) {
    copy(Centroids(block(n, 128), all), centroids);
    gemm(x, centroids, scores, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(128, 128))
      scores(i, j) = if_then_else(n * 128 + j < C, Squares(n * 128 + j) - 2 * scores(i, j), infinity);
    reduce_min(scores, least, 1);
    reduce_argmin(scores, place, 1);
    for (const Expr i : parallel(128)) {
      label(i) = if_then_else(least(i) < best(i), n * 128 + place(i), label(i));
      best(i) = min(best(i), least(i));
    }
  }
  copy(label, Label(block(m, 128)));
  copy(best, Score(block(m, 128)));
  return k.finish();
}
TL_PROGRAM(nearest_centroid, "the nearest centroid of each point", nearest_centroid);
