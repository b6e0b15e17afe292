// Between a row-major matrix and the order in which tensor-core registers hold it.
#include "kernels/host/parameters.h"
#include "tl/kernels/attention.h"

namespace tl::kernels {
namespace {

constexpr int kRow = 0;
constexpr int kColumn = 1;
constexpr int64_t kSide = 16;
constexpr int64_t kMostWarps = 32;

// A tile of 16 columns and 16 rows for each warp. Tiles follow each other in row-major order.
TileLayout register_order(int64_t warps) {
  return make_layout({{2, kColumn, 1},
                      {2, kColumn, 8},
                      {2, kRow, 8},  // the eight values of a lane
                      {4, kColumn, 2},
                      {8, kRow, 1},  // the lanes of a warp
                      {warps, kRow, kSide}});
}

Program reorder(bool to_registers, const MmaOrderConfig& config) {
  const std::string name = to_registers ? "to_mma_order" : "from_mma_order";
  if (config.warps < 1 || config.warps > kMostWarps)
    throw Error(name + ": warps must be from 1 to 32, not " + std::to_string(config.warps));
  const int64_t rows = kSide * config.warps;

  Kernel k(name);
  auto [B, H, S] = k.dims(Size{"B", 4}, Size{"H", 16}, Size{"S", 512});
  auto from = k.input(to_registers ? "matrix" : "registers", config.dtype, {B, H, S, S});
  auto to = k.output(to_registers ? "registers" : "matrix", config.dtype, {B, H, S, S});
  k.require(S % rows == 0, "the side of 'matrix' must be a multiple of " + std::to_string(rows));
  auto [n, m, h, b] = k.grid(S / kSide, S / rows, H, B);

  const TileLayout order = register_order(config.warps);
  for (const Expr offset : parallel(rows * kSide)) {
    const Expr x = (m * (S / kSide) + n) * rows * kSide + offset;
    const std::vector<Operand> in_registers = {b, h, x / S, x % S};
    const std::vector<Operand> in_matrix = {b, h, m * rows + order.index(offset, kRow),
                                            n * kSide + order.index(offset, kColumn)};
    to.element(to_registers ? in_registers : in_matrix) =
        from.element(to_registers ? in_matrix : in_registers);
  }
  return k.finish();
}

}  // namespace

Program to_mma_order(const MmaOrderConfig& config) { return reorder(true, config); }
Program from_mma_order(const MmaOrderConfig& config) { return reorder(false, config); }

}  // namespace tl::kernels
