#include "kernels/norm/host/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kLargestCluster = 8;

// The bytes are those of x.
struct Budget {
  Budget(const RowShape& shape, const std::string& arch) : split(arch == "sm_90a") {
    if (shape.is_typical) thread_bytes = 240;
    if (shape.sums == 0) return;
    // The sums take most of the registers, so a row is spread as thinly as it can be.
    const int64_t row_bytes =
        saturated_product(saturated_product(shape.lines, shape.width), dtype_bytes(shape.dtype));
    if (split)
      block_bytes =
          std::max<int64_t>(power_of_two_for(ceildiv(row_bytes, kLargestCluster), block_bytes), 8192);
    if (row_bytes <= 8192) thread_bytes = 32;
    in_registers = shape.sums == 1 || std::min(row_bytes, block_bytes) <= 16384;
  }

  int64_t block_bytes = 32768;
  int64_t thread_bytes = 64;
  bool split;
  bool in_registers = true;
};

// The size of the fewest equal pieces of `total` that are no larger than `most`.
int64_t even_piece(int64_t total, int64_t most) {
  return ceildiv(total, ceildiv(total, std::max<int64_t>(most, 1)));
}

NormTile tile_within(const RowShape& shape, const Budget& budget) {
  const int64_t bytes = dtype_bytes(shape.dtype);
  const int64_t most_blocks = budget.split ? kLargestCluster : 1;
  const int64_t most = most_blocks * budget.block_bytes / bytes;
  const int64_t lines = std::max<int64_t>(shape.lines, 1);
  const int64_t width = std::max<int64_t>(shape.width, 1);
  NormTile tile{.columns = even_piece(width, most), .in_registers = budget.in_registers};
  // Eight lanes fill a line of the cache.
  if (shape.is_typical || tile.columns < width)
    tile.columns = round_up(tile.columns, power_of_two_for(tile.columns, 8 * kVectorBytes / bytes));
  tile.lines = even_piece(lines, most / tile.columns);
  // Blocks start no faster than about one a nanosecond, so short rows share one.
  constexpr int64_t kLeastThreads = 128;
  constexpr int64_t kMostThreads = 256;
  const int64_t row_bytes = tile.lines * tile.columns * bytes;
  int64_t threads = power_of_two_for(ceildiv(row_bytes, budget.thread_bytes), most_blocks * kMostThreads);
  // Half as many threads are better than idle ones.
  const bool half_fit = row_bytes % (threads * kVectorBytes) == threads * kVectorBytes / 2;
  if (half_fit && threads > kWarp && threads <= kMostThreads && !shape.is_typical && shape.sums == 0)
    threads /= 2;
  tile.rows =
      std::max<int64_t>(kLeastThreads / std::max(threads, ceildiv(budget.thread_bytes, 2 * row_bytes)), 1);
  tile.blocks =
      static_cast<int>(power_of_two_for(ceildiv(tile.rows * row_bytes, budget.block_bytes), most_blocks));
  tile.threads =
      static_cast<int>(round_up(std::clamp(tile.rows * threads / tile.blocks, kWarp, kMostThreads), kWarp));
  return tile;
}

}  // namespace

NormTile norm_tile(const RowShape& shape, const std::string& arch) {
  return tile_within(shape, {shape, arch});
}

NormTile read_norm_tile(Parameters& parameters, const RowShape& shape,
                        const std::function<RowShape(const CallInfo&)>& of_call) {
  const auto bytes = [&](const char* name, int64_t fallback) {
    constexpr int64_t kMostBytes = 196608;
    const int64_t value = parameters.integer(name, fallback);
    if (value < kVectorBytes || value > kMostBytes || value % kVectorBytes != 0)
      throw Error(fmt::format("{} must be a multiple of 16 from 16 to {}, not {}", name, kMostBytes, value));
    return value;
  };
  Budget budget(shape, parameters.arch());
  budget.block_bytes = bytes("block_bytes", budget.block_bytes);
  budget.thread_bytes = bytes("thread_bytes", budget.thread_bytes);
  budget.split = parameters.flag("split", budget.split);
  budget.in_registers = parameters.flag("in_registers", budget.in_registers);
  parameters.candidates("block_bytes", {16384, 32768, 65536});
  parameters.candidates("thread_bytes", {32, 64, 128, 256});
  parameters.candidates("in_registers", {false});
  if (!of_call) return tile_within(shape, budget);
  const auto [rows, lines, columns, threads, blocks] = parameters.read([=](const CallInfo& call) {
    const NormTile tile = tile_within(of_call(call), budget);
    return std::array<int64_t, 5>{tile.rows, tile.lines, tile.columns, tile.threads, tile.blocks};
  });
  return {rows, lines, columns, static_cast<int>(threads), static_cast<int>(blocks), budget.in_registers};
}

GridOptions grid_for(const NormTile& tile, const RowShape& shape, GridOptions grid) {
  constexpr int64_t kRegisterFile = 65536;
  if (grid.threads == 0) grid.threads = tile.threads;
  if (grid.blocks_per_point == 0) grid.blocks_per_point = tile.blocks;
  // Left alone, ptxas spends the registers of other blocks on loading gamma and beta early.
  const int64_t bytes = shape.sums > 0 ? 2 * (dtype_bytes(shape.dtype) + 4) : dtype_bytes(shape.dtype);
  const int64_t held = tile.rows * tile.lines * tile.columns * bytes / 4 / std::max(grid.blocks_per_point, 1);
  const int64_t scratch =
      shape.is_typical ? std::max(40 * grid.threads, 6144) : (shape.sums > 0 ? 48 : 40) * grid.threads;
  if (grid.blocks_per_sm == 0)
    grid.blocks_per_sm = static_cast<int>(std::clamp<int64_t>(kRegisterFile / (held + scratch), 1, 16));
  return grid;
}

int64_t resident_points(const GridOptions& grid, std::string_view arch) {
  return std::max<int64_t>(
      multiprocessors(arch, grid.blocks_per_point) * grid.blocks_per_sm / std::max(grid.blocks_per_point, 1),
      1);
}

bool fits(const NormTile& tile, const std::vector<int64_t>& extents) {
  return extents.back() <= tile.columns &&
         std::reduce(extents.begin(), extents.end() - 1, int64_t{1}, saturated_product) <= tile.lines;
}

std::optional<int64_t> extent_of_x(const CallInfo& call, size_t axis) {
  return call.size(size_name(axis), "x", static_cast<int>(axis));
}

int64_t read_fixed_extent(Parameters& parameters, size_t axis, int64_t usual) {
  return parameters.extent(size_name(axis), usual, "x", static_cast<int>(axis));
}

// No schedule follows it, so calls that share a program need not agree on it.
int64_t read_typical_extent(const Parameters& parameters, size_t axis, int64_t usual) {
  return parameters.is_for_cache()
             ? usual
             : parameters.size(size_name(axis), "x", static_cast<int>(axis)).value_or(usual);
}

std::vector<int64_t> with_rank_of_x(const Parameters& parameters, std::vector<int64_t> usual) {
  if (const std::optional<int> rank = parameters.rank("x")) usual.resize(*rank, usual.back());
  return usual;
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
                            {"tile.threads", tile.threads},
                            {"tile.blocks", tile.blocks}});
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
