// The matrix product c = a b.
#include "kernels/parameters.h"

namespace tl::kernels {

Program gemm(const GemmConfig& config) {
  const auto& [dtype, transpose_a, transpose_b, typical_m, typical_n, typical_k, block_m, block_n, block_k,
               schedule] = config;
  demand_float("gemm", dtype, true);
  demand_positive("gemm", {{"block_m", block_m}, {"block_n", block_n}, {"block_k", block_k}});

  Kernel k("gemm");
  auto [M, N, K] = k.dims(Size{"M", typical_m}, Size{"N", typical_n}, Size{"K", typical_k});
  auto A = transpose_a ? k.input("a", dtype, {K, M}) : k.input("a", dtype, {M, K});
  auto B = transpose_b ? k.input("b", dtype, {N, K}) : k.input("b", dtype, {K, N});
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

namespace {

Program from_parameters(Parameters& parameters) {
  GemmConfig config{.dtype = parameters.dtype("dtype", f16, "a"),
                    .transpose_a = parameters.flag("transpose_a", false),
                    .transpose_b = parameters.flag("transpose_b", false)};
  if (const auto *a = parameters.input("a"), *b = parameters.input("b");
      a && b && a->shape.size() == 2 && b->shape.size() == 2) {
    config.m = a->shape[config.transpose_a ? 1 : 0];
    config.n = b->shape[config.transpose_b ? 0 : 1];
    config.k = a->shape[config.transpose_a ? 0 : 1];
  }
  config.block_m = parameters.integer("block_m", config.block_m);
  config.block_n = parameters.integer("block_n", config.block_n);
  config.block_k = parameters.integer("block_k", config.block_k);
  config.schedule = read_schedule(parameters);
  parameters.candidates("block_m", {64, 128, 256});
  parameters.candidates("block_n", {64, 128, 256});
  parameters.candidates("block_k", {64, 128});
  parameters.candidates("cluster", {1, 2});
  parameters.candidates("persistence", {"off", "round_robin"});
  return gemm(config);
}

TL_PROGRAM(gemm, "matrix product, with either factor transposed", from_parameters);

}  // namespace
}  // namespace tl::kernels
