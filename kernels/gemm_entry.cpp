// The two ways in to the matrix product that take its configuration from tensors: its name in `tlc`, and one
// call.
#include <algorithm>

#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

// The schedule depends on the exact number of tiles only while they are few.
constexpr int64_t kManyTiles = 132;
constexpr int64_t kLongSide = 16;
constexpr int64_t kLongDepth = 4096;

// All that the sizes of a call decide.
struct Plan {
  int64_t m, n, k;
  GemmTiles tiles;
  int64_t pad;
};

// A row that is no multiple of 16 bytes stays so, since that decides whether its factor is padded.
int64_t as_ragged_as(int64_t extent, int64_t typical) { return extent % 8 != 0 ? typical - 1 : typical; }

// The same for all sizes that would get the same schedule.
Plan rounded(const Plan& exact, Transposes transpose) {
  const auto& [m, n, k, tiles, pad] = exact;
  const bool many = ceildiv(m, tiles.m) > kManyTiles / std::max<int64_t>(ceildiv(n, tiles.n), 1);
  const auto typical = [&](int64_t extent, int64_t side) {
    const int64_t count = std::max<int64_t>(ceildiv(extent, side), 1);
    return side * (many && count >= kLongSide ? kManyTiles : count);
  };
  return {transpose.a ? as_ragged_as(m, typical(m, tiles.m)) : typical(m, tiles.m),
          transpose.b ? typical(n, tiles.n) : as_ragged_as(n, typical(n, tiles.n)),
          as_ragged_as(k, power_of_two_for(std::max(k, tiles.k), kLongDepth)), tiles, pad};
}

Program from_parameters(Parameters& parameters) {
  const Transposes transpose = {parameters.flag("transpose_a", false), parameters.flag("transpose_b", false)};
  const DType dtype = parameters.dtype("dtype", f16, "a");
  const Plan plan =
      parameters.read([=, usual = GemmConfig().m, rounds = parameters.is_for_cache()](const CallInfo& call) {
        const GemmConfig config{.dtype = dtype,
                                .m = call.size("M", "a", transpose.a ? 1 : 0).value_or(usual),
                                .n = call.size("N", "b", transpose.b ? 0 : 1).value_or(usual),
                                .k = call.size("K", "a", transpose.a ? 0 : 1).value_or(usual)};
        const Plan exact = {config.m, config.n, config.k, config.tiles, config.pad ? 1 : 0};
        return rounds ? rounded(exact, transpose) : exact;
      });
  GemmConfig config{dtype, transpose.a, transpose.b, plan.m, plan.n, plan.k};
  config.tiles = {parameters.integer("block_m", plan.tiles.m), parameters.integer("block_n", plan.tiles.n),
                  parameters.integer("block_k", plan.tiles.k)};
  config.pad = parameters.flag("pad", plan.pad != 0);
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

void gemm(const TensorView& a, const TensorView& b, const TensorView& c, const Transposes& transpose,
          const Where& where) {
  launch("gemm", {{"transpose_a", transpose.a}, {"transpose_b", transpose.b}}, {{"a", a}, {"b", b}, {"c", c}},
         where);
}

}  // namespace tl::kernels
