// Picks the tiles of a matrix product from a short cost model.
#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "tl/kernels.h"

namespace tl::kernels {
namespace {

constexpr int64_t kMultiprocessors = 132;
constexpr int64_t kLargestSplitTile = int64_t{128} * 192;
// Of one multiprocessor, in a cycle.
constexpr double kMultiplyAdds = 2048;
constexpr double kElementsFromL2 = 26;
// To add an element of a split product's halves, spread over a usual depth.
constexpr double kCyclesToJoin = 2e-4;
// Of the whole GPU, in a cycle.
constexpr double kElementsFromMemory = 1000;

int64_t count(int64_t extent, int64_t side) { return std::max<int64_t>((extent + side - 1) / side, 1); }

// The cycles for each step of depth, and what decides among tiles that all keep up with memory: the two
// halves of a split product must still be added, which takes long unless they have few rows.
std::tuple<double, bool, double> cost_of(int64_t m, int64_t n, int64_t block_m, int64_t block_n) {
  const double tiles = static_cast<double>(count(m, block_m)) * static_cast<double>(count(n, block_n));
  // The compiler splits the depth in two when half of the GPU would idle, if the sums fit shared memory.
  const bool splits = 2 * tiles <= kMultiprocessors && block_m * block_n <= kLargestSplitTile;
  const double waves = splits ? 0.5 : std::ceil(tiles / kMultiprocessors);
  const double joining =
      splits && block_m == 128 ? kCyclesToJoin * static_cast<double>(block_m * block_n) : 0;
  const double cycles = joining + waves * std::max(static_cast<double>(block_m * block_n) / kMultiplyAdds,
                                                   static_cast<double>(block_m + block_n) / kElementsFromL2);
  return {std::max(cycles, (static_cast<double>(m) + static_cast<double>(n)) / kElementsFromMemory),
          splits && block_m >= 64, cycles};
}

}  // namespace

GemmTiles gemm_tiles(DType dtype, int64_t m, int64_t n) {
  // A larger tile has fewer elements to split into parts for each of its products.
  if (dtype == f32)
    return 2 * count(m, 128) > kMultiprocessors / count(n, 128) && m > 64 ? GemmTiles{128, 128, 64}
                                                                          : GemmTiles{64, 64, 32};
  GemmTiles best{};
  std::tuple least(std::numeric_limits<double>::infinity(), true, 0.0);
  for (const int64_t block_m : {128, 64, 32, 16}) {
    // A few rows make the product a stream of b, and smaller tiles leave more memory for that.
    if ((block_m < 128) != (m <= 64) || (block_m < 128 && block_m < m)) continue;
    for (const int64_t block_n : {256, 192, 128, 96, 64, 32}) {
      const auto cost = cost_of(m, n, block_m, block_n);
      if (cost >= least) continue;
      least = cost;
      best = {block_m, block_n, block_m + block_n <= (block_m == 128 ? 192 : 224) ? 128 : 64};
    }
  }
  return best;
}

}  // namespace tl::kernels
