// Picks the tiles of a matrix product from a short cost model.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tl/kernels.h"

namespace tl::kernels {
namespace {

constexpr int64_t kMultiprocessors = 132;
// Of one multiprocessor, in a cycle.
constexpr double kMultiplyAdds = 2048;
constexpr double kElementsFromL2 = 26;

int64_t count(int64_t extent, int64_t side) { return std::max<int64_t>((extent + side - 1) / side, 1); }

// For each step of depth. The compiler splits the depth in two when half of the GPU would idle.
double cycles(int64_t m, int64_t n, int64_t block_m, int64_t block_n) {
  const double tiles = static_cast<double>(count(m, block_m)) * static_cast<double>(count(n, block_n));
  const double waves = 2 * tiles <= kMultiprocessors ? 0.5 : std::ceil(tiles / kMultiprocessors);
  return waves * std::max(static_cast<double>(block_m * block_n) / kMultiplyAdds,
                          static_cast<double>(block_m + block_n) / kElementsFromL2);
}

}  // namespace

GemmTiles gemm_tiles(DType dtype, int64_t m, int64_t n) {
  if (dtype == f32) return {64, 64, 16};
  GemmTiles best{};
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t block_m : {128, 64, 32, 16}) {
    // A few rows make the product a stream of b, and smaller tiles leave more memory for that.
    if ((block_m < 128) != (m <= 64) || (block_m < 128 && block_m < m)) continue;
    for (const int64_t block_n : {256, 192, 128, 96, 64, 32}) {
      const double cost = cycles(m, n, block_m, block_n);
      if (cost >= least) continue;
      least = cost;
      best = {block_m, block_n, block_m + block_n <= 224 ? 128 : 64};
    }
  }
  return best;
}

}  // namespace tl::kernels
