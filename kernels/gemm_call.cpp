// The matrix product in one call. Sizes that would get the same schedule share a program.
#include <algorithm>

#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

// The schedule depends on the exact number of tiles only while they are few.
constexpr int64_t kManyTiles = 132;
constexpr int64_t kLongSide = 16;
constexpr int64_t kLongDepth = 4096;

// A row that is no multiple of 16 bytes stays so, since that decides whether its factor is padded.
int64_t as_ragged_as(int64_t extent, int64_t typical) { return extent % 8 != 0 ? typical - 1 : typical; }

}  // namespace

void gemm(const TensorView& a, const TensorView& b, const TensorView& c, const Transposes& transpose,
          const Where& where) {
  const int64_t m = extent_of("gemm", "a", a, 2, transpose.a ? 1 : 0);
  const int64_t k = extent_of("gemm", "a", a, 2, transpose.a ? 0 : 1);
  const int64_t n = extent_of("gemm", "b", b, 2, transpose.b ? 0 : 1);
  const GemmConfig exact{.dtype = a.dtype(), .m = m, .n = n, .k = k};
  const GemmTiles& tiles = exact.tiles;
  const bool many = ceildiv(m, tiles.m) > kManyTiles / std::max<int64_t>(ceildiv(n, tiles.n), 1);
  const auto typical = [&](int64_t extent, int64_t side) {
    const int64_t count = std::max<int64_t>(ceildiv(extent, side), 1);
    return side * (many && count >= kLongSide ? kManyTiles : count);
  };
  const auto build = [](DType dtype, bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k,
                        bool pad, auto... sides) {
    return gemm({dtype, transpose_a, transpose_b, m, n, k, {sides...}, pad});
  };
  launch(program_for(where, build, a.dtype(), transpose.a, transpose.b,
                     transpose.a ? as_ragged_as(m, typical(m, tiles.m)) : typical(m, tiles.m),
                     transpose.b ? typical(n, tiles.n) : as_ragged_as(n, typical(n, tiles.n)),
                     as_ragged_as(k, power_of_two_for(std::max(k, tiles.k), kLongDepth)), exact.pad, tiles.m,
                     tiles.n, tiles.k),
         {a, b, c}, where);
}

}  // namespace tl::kernels
