// The matrix product c = a b.
#include "kernels/host/parameters.h"

namespace tl::kernels {

namespace {

constexpr int64_t kRun = 8;  // elements in a multiple of 16 bytes
constexpr int64_t kUsualDepth = 4096;

// A row-major factor, or a copy of it with rows that TMA can load.
Buffer factor(Kernel& k, const std::string& name, DType dtype, const Expr& rows, const Expr& columns,
              bool pad) {
  const Buffer given = k.input(name, dtype, {rows, columns});
  if (!pad) return given;
  const Buffer padded = k.workspace(name + "_padded", dtype, {rows, ceildiv(columns, kRun) * kRun});
  auto [j, i] = k.grid(ceildiv(columns, 256), ceildiv(rows, 8));
  copy(given(block(i, 8), block(j, 256)), padded(block(i, 8), block(j, 256)));
  return padded;
}

}  // namespace

GemmTiles gemm_tiles(DType dtype, int64_t m, int64_t n) {
  const ProductPlan plan = plan_product({dtype, m, n, kUsualDepth});
  return {plan.block_m, plan.block_n, plan.block_k};
}

Program gemm(const GemmConfig& config) {
  const auto& [dtype, transpose_a, transpose_b, typical_m, typical_n, typical_k, tiles, pad, schedule] =
      config;
  const auto [block_m, block_n, block_k] = tiles;
  demand_float("gemm", dtype, true);
  demand_positive("gemm", {{"block_m", block_m}, {"block_n", block_n}, {"block_k", block_k}});

  Kernel k("gemm");
  auto [M, N, K] = k.dims(Size{"M", typical_m}, Size{"N", typical_n}, Size{"K", typical_k});
  const auto is_ragged = [&](int64_t row) { return config.pad && row % kRun != 0; };
  auto A = transpose_a ? factor(k, "a", dtype, K, M, is_ragged(typical_m))
                       : factor(k, "a", dtype, M, K, is_ragged(typical_k));
  auto B = transpose_b ? factor(k, "b", dtype, N, K, is_ragged(typical_k))
                       : factor(k, "b", dtype, K, N, is_ragged(typical_n));
  auto C = k.output("c", dtype, {M, N});
  auto [m, n] = k.grid(ceildiv(M, block_m), ceildiv(N, block_n), schedule.grid);

  auto a =
      alloc_shared(dtype, transpose_a ? TileShape{block_k, block_m} : TileShape{block_m, block_k}, "a_tile");
  auto b =
      alloc_shared(dtype, transpose_b ? TileShape{block_n, block_k} : TileShape{block_k, block_n}, "b_tile");
  auto acc = alloc_fragment(f32, {block_m, block_n}, "acc");
  const Range rows = block(m, block_m);
  const Range columns = block(n, block_n);

  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, block_k), {.num_stages = schedule.num_stages})) {
    const Range depth = block(step, block_k);
    copy(transpose_a ? A(depth, rows) : A(rows, depth), a);
    copy(transpose_b ? B(columns, depth) : B(depth, columns), b);
    gemm(a, b, acc, {.transpose_a = transpose_a, .transpose_b = transpose_b});
  }
  copy(acc, C(rows, columns));
  return k.finish();
}

}  // namespace tl::kernels
