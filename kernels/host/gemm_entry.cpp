// The two ways in to the matrix product that take its configuration from tensors: its name in `tlc`, and one
// call.
#include <algorithm>

#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

// A side of so many tiles stands for all that take several waves.
constexpr int64_t kManyTiles = 256;
constexpr int64_t kLongDepth = 4096;

// All that the sizes of a call decide.
struct Plan {
  int64_t m, n, k;
  int64_t block_m, block_n, block_k, workspace_splits;
  int32_t split_k, cluster;
  int64_t pad;
};

// A row that is no multiple of 16 bytes stays so, since that decides whether its factor is padded.
int64_t as_ragged_as(int64_t extent, int64_t typical) { return extent % 8 != 0 ? typical - 1 : typical; }

// The same for all sizes that would get the same schedule. Only a plan that leaves clusters to the compiler
// needs the number of its tiles and steps.
ProductShape rounded(ProductShape shape, const ProductPlan& plan, bool has_clusters) {
  const auto typical = [&](int64_t extent, int64_t side) {
    return side * (plan.waves > 1 ? kManyTiles
                   : has_clusters ? 1
                                  : std::max<int64_t>(ceildiv(extent, side), 1));
  };
  const int64_t m = typical(shape.m, plan.block_m);
  const int64_t n = typical(shape.n, plan.block_n);
  shape.m = shape.transpose_a ? as_ragged_as(shape.m, m) : m;
  shape.n = shape.transpose_b ? n : as_ragged_as(shape.n, n);
  shape.k = as_ragged_as(
      shape.k, has_clusters ? kLongDepth : power_of_two_for(std::max(shape.k, plan.block_k), kLongDepth));
  return shape;
}

Program from_parameters(Parameters& parameters) {
  const Transposes transpose = {parameters.flag("transpose_a", false), parameters.flag("transpose_b", false)};
  const DType dtype = parameters.dtype("dtype", f16, "a");
  const bool is_overruled = std::ranges::any_of(
      std::array{"block_m", "block_n", "workspace_splits", "split_k", "cluster", "persistence"},
      [&](const char* name) { return parameters.given(name); });
  const Plan plan = parameters.read([=, usual = GemmConfig{.tiles = {}}.m, rounds = parameters.is_for_cache(),
                                     arch = parameters.arch()](const CallInfo& call) {
    const ProductShape exact{dtype,
                             call.size("M", "a", transpose.a ? 1 : 0).value_or(usual),
                             call.size("N", "b", transpose.b ? 0 : 1).value_or(usual),
                             call.size("K", "a", transpose.a ? 0 : 1).value_or(usual),
                             transpose.a,
                             transpose.b,
                             arch};
    const ProductPlan best = plan_product(exact);
    const ProductShape shape = rounds ? rounded(exact, best, best.split_k > 0 && !is_overruled) : exact;
    return Plan{shape.m,
                shape.n,
                shape.k,
                best.block_m,
                best.block_n,
                best.block_k,
                best.workspace_splits,
                static_cast<int32_t>(best.split_k),
                static_cast<int32_t>(best.cluster),
                GemmConfig{.m = exact.m, .n = exact.n, .tiles = {}}.pad ? 1 : 0};
  });
  const GemmTiles tiles = {parameters.integer("block_m", plan.block_m),
                           parameters.integer("block_n", plan.block_n),
                           parameters.integer("block_k", plan.block_k)};
  GemmConfig config{dtype,  transpose.a, transpose.b, plan.m,
                    plan.n, plan.k,      tiles,       parameters.flag("pad", plan.pad != 0)};
  const bool has_planned_tiles = tiles.m == plan.block_m && tiles.n == plan.block_n;
  config.schedule = read_schedule(parameters);
  if (GridOptions& grid = config.schedule.grid; has_planned_tiles && grid.workspace_splits == 0 &&
                                                grid.split_k == 0 && grid.cluster == 0 && !grid.persistence)
    std::tie(grid.workspace_splits, grid.split_k, grid.cluster) =
        std::tuple(static_cast<int>(plan.workspace_splits), plan.split_k, plan.cluster);
  parameters.candidates("block_m", {64, 128, 256});
  parameters.candidates("block_n", {64, 128, 256});
  parameters.candidates("block_k", {64, 128});
  parameters.candidates("cluster", {1, 2});
  parameters.candidates("persistence", {"off"});
  return gemm(config);
}

TL_PROGRAM(gemm, "matrix product, with either factor transposed", from_parameters);

}  // namespace

void gemm(const TensorView& a, const TensorView& b, const TensorView& c, const Transposes& transpose,
          const Where& where) {
  launch("gemm", {{"transpose_a", transpose.a}, {"transpose_b", transpose.b}}, {{"a", a}, {"b", b}, {"c", c}},
         where);
}

}  // namespace tl::kernels
