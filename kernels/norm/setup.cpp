#include "kernels/norm/setup.h"

#include <algorithm>
#include <limits>

#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kBlockBytes = 32768;
constexpr int64_t kThreadBytes = 64;
constexpr int64_t kLeastWarps = 4;
constexpr int64_t kMostWarps = 32;
constexpr int64_t kMostLinesOfAWarp = 8;
constexpr int64_t kEnoughBlocks = 132;
// Longer rows would leave the caches before their block came back to them.
constexpr int64_t kMostPartsOfABlock = 8;

NormTile tile_within(DType dtype, const RowShape& shape, int64_t block_bytes, int64_t thread_bytes) {
  const int64_t bytes = dtype_bytes(dtype);
  const int64_t run = kWarp * kVectorBytes / bytes;
  const int64_t warp_elements = kWarp * thread_bytes / bytes;
  const int64_t most = std::min(block_bytes / bytes, kMostWarps * warp_elements);
  const int64_t width = std::max<int64_t>(shape.width, 1);
  const int64_t across = ceildiv(width, most);
  const int64_t wanted = ceildiv(width, across);
  const int64_t line_warps = ceildiv(wanted, warp_elements);
  const int64_t columns = wanted > run ? round_up(wanted, run * line_warps) : power_of_two_for(wanted, run);
  const int64_t warp_lines =
      power_of_two_for(kMostLinesOfAWarp * std::max<int64_t>(kWarp / columns, 1), warp_elements / columns);
  const int64_t lines = power_of_two_for(shape.lines, most / warp_elements / line_warps * warp_lines);
  // Rows that a warp holds whole need no barrier, and share a block.
  const int64_t rows = line_warps == 1 && lines <= warp_lines ? kLeastWarps * warp_lines / lines : 1;
  const int64_t parts = saturated_product(across, ceildiv(shape.lines, lines));
  return {.rows = rows,
          .lines = lines,
          .columns = columns,
          .threads = static_cast<int>(kWarp * line_warps * rows * lines / warp_lines),
          .split = parts > kMostPartsOfABlock || (parts > 2 && shape.count < kEnoughBlocks)};
}

}  // namespace

NormTile norm_tile(DType dtype, const RowShape& shape) {
  return tile_within(dtype, shape, kBlockBytes, kThreadBytes);
}

int blocks_in_flight(const NormTile& tile, DType dtype, int threads) {
  constexpr int64_t kBytes = 65536;
  constexpr int64_t kThreads = 1024;
  constexpr int64_t kMostBlocks = 16;
  // A thread with parts of many lines needs its registers for their sums.
  if (tile.rows * tile.lines * kWarp > kMostLinesOfAWarp * threads) return 1;
  const int64_t bytes = tile.rows * tile.lines * tile.columns * dtype_bytes(dtype);
  return static_cast<int>(std::clamp<int64_t>(std::min(kBytes / bytes, kThreads / threads), 1, kMostBlocks));
}

NormTile read_norm_tile(Parameters& parameters, DType dtype, const RowShape& shape) {
  const int64_t block_bytes = std::stoll(
      parameters.choice("block_bytes", {"8192", "16384", "32768", "65536"}, std::to_string(kBlockBytes)));
  const int64_t thread_bytes =
      std::stoll(parameters.choice("thread_bytes", {"16", "32", "64", "128"}, std::to_string(kThreadBytes)));
  NormTile tile = tile_within(dtype, shape, block_bytes, thread_bytes);
  tile.split = parameters.flag("split", tile.split);
  tile.in_registers = parameters.flag("in_registers", false);
  parameters.candidates("block_bytes", {8192, 16384, 65536});
  parameters.candidates("thread_bytes", {16, 32, 128});
  parameters.candidates("in_registers", {true});
  parameters.candidates("split", {true, false});
  return tile;
}

std::vector<int64_t> read_shape(Parameters& parameters, std::vector<int64_t> fallback) {
  if (const Parameters::Input* x = parameters.input("x")) return x->shape;
  for (size_t axis = 0; axis < fallback.size(); ++axis)
    fallback[axis] = parameters.size(size_name(axis), "x", static_cast<int>(axis)).value_or(fallback[axis]);
  return fallback;
}

std::string size_name(size_t axis) { return "D" + std::to_string(axis); }

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::numeric_limits<int64_t>::max() : product;
}

void demand_valid(const char* program, DType dtype, DType weight_dtype, const NormTile& tile) {
  demand_float(program, dtype, true);
  demand_float_type(program, "weight_dtype, the type of gamma and beta,", weight_dtype);
  demand_positive(program, {{"tile.rows", tile.rows},
                            {"tile.lines", tile.lines},
                            {"tile.columns", tile.columns},
                            {"tile.threads", tile.threads}});
}

std::optional<TensorView> flattened(const TensorView& tensor, int first) {
  if (first >= tensor.rank()) return std::nullopt;
  std::vector<int64_t> shape(tensor.shape().begin(), tensor.shape().begin() + first + 1);
  std::vector<int64_t> strides(tensor.strides().begin(), tensor.strides().begin() + first + 1);
  for (int dim = first + 1; dim < tensor.rank(); ++dim) {
    const int64_t extent = tensor.shape()[dim];
    if (extent == 1) continue;
    if (shape.back() != 1 && strides.back() != extent * tensor.strides()[dim]) return std::nullopt;
    shape.back() *= extent;
    strides.back() = tensor.strides()[dim];
  }
  TensorView view(tensor.memory(), tensor.data(), tensor.dtype(), shape, strides);
  if (tensor.gpu() >= 0) view = view.on_gpu(tensor.gpu());
  return tensor.read_only() ? view.as_read_only() : view;
}

}  // namespace tl::kernels
