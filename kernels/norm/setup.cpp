#include "kernels/norm/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kBlockBytes = 98304;
constexpr int64_t kThreadBytes = 128;
// Several such tiles share a multiprocessor, and hide each other's waits.
constexpr int64_t kSplitBytes = 32768;
constexpr int64_t kSplitWarps = 4;
constexpr int64_t kMostWarps = 8;
// So many blocks of a split row can still run at once.
constexpr int64_t kMostBlocksOfARow = 512;

struct Budget {
  int64_t block_bytes;
  int64_t thread_bytes;
  int64_t most_warps = kMostWarps;

  bool operator==(const Budget&) const = default;
};

// The size of the fewest equal pieces of `total` that are no larger than `most`.
int64_t even_piece(int64_t total, int64_t most) {
  return ceildiv(total, ceildiv(total, std::max<int64_t>(most, 1)));
}

// A tile of one row, whose steps have these sides.
NormTile tile_of_steps(const RowShape& shape, int64_t lines, int64_t columns, int64_t most_elements) {
  NormTile tile{.rows = 1};
  const int64_t most_steps = most_elements / (lines * columns);
  tile.column_steps = even_piece(ceildiv(shape.width, columns), most_steps);
  tile.line_steps = even_piece(ceildiv(shape.lines, lines), most_steps / tile.column_steps);
  tile.lines = lines * tile.line_steps;
  tile.columns = columns * tile.column_steps;
  return tile;
}

int64_t parts_of(const RowShape& shape, const NormTile& tile) {
  return saturated_product(ceildiv(shape.lines, tile.lines), ceildiv(shape.width, tile.columns));
}

// At the speed of memory there is little time for instructions, so this counts what threads and padding take,
// in steps of a warp. A thread with more than its share of steps makes its block slow to finish.
double cost_of(const NormTile& tile, const RowShape& shape, const Budget& budget) {
  constexpr int64_t kOwnSteps = 3;
  constexpr double kForEachExtraStep = 0.04;
  constexpr double kForMasks = 0.05;
  const int64_t steps = tile.line_steps * tile.column_steps;
  const int64_t extra = std::max<int64_t>(steps - budget.thread_bytes / kVectorBytes, 0);
  const bool is_padded = shape.lines % tile.lines != 0 || shape.width % tile.columns != 0;
  return static_cast<double>(parts_of(shape, tile)) *
         static_cast<double>(tile.threads * (steps + kOwnSteps)) *
         (1 + kForEachExtraStep * static_cast<double>(extra) + (is_padded ? kForMasks : 0));
}

// In a step each thread takes 16 bytes, and 8 neighbours at least take them from one line.
NormTile cheapest_tile(int64_t bytes, const RowShape& shape, const Budget& budget) {
  const int64_t run = kWarp * kVectorBytes / bytes;
  const int64_t narrowest = power_of_two_for(shape.width, run / 4);
  NormTile best{};
  double least = std::numeric_limits<double>::infinity();
  for (int64_t warps = 1; warps <= budget.most_warps; ++warps) {
    for (int64_t columns = warps * run; columns >= narrowest;
         columns -= columns > run ? run : (columns + 1) / 2) {
      const int64_t lines = warps * run / columns;
      if (lines * columns != warps * run || (lines > 1 && shape.lines == 1)) continue;
      NormTile tile = tile_of_steps(shape, lines, columns, budget.block_bytes / bytes);
      tile.threads = static_cast<int>(warps * kWarp);
      if (const double cost = cost_of(tile, shape, budget); cost < least)
        std::tie(best, least) = std::pair(tile, cost);
    }
  }
  return best;
}

// Rows share a block if they are short, since blocks start no faster than about one a nanosecond.
NormTile for_short_rows(NormTile tile, int64_t bytes, const RowShape& shape) {
  constexpr int64_t kLeastBytes = 4096;
  constexpr int64_t kWarps = 4;
  if (tile.threads > kWarp || tile.lines * tile.columns * bytes >= kLeastBytes) return tile;
  const int64_t vectors = ceildiv(shape.width * bytes, kVectorBytes);
  if (shape.lines == 1 && vectors >= kWarp && vectors <= 4 * kWarp) {
    // Fewer lanes to a row give each thread enough steps to pay for its shuffles.
    const int64_t lanes = vectors <= 2 * kWarp ? kWarp / 4 : kWarp / 2;
    tile.column_steps = ceildiv(vectors, lanes);
    tile.columns = tile.column_steps * lanes * kVectorBytes / bytes;
    tile.rows = kWarps * kWarp / lanes;
    tile.threads = kWarps * kWarp;
    return tile;
  }
  const int64_t run = tile.lines / tile.line_steps * tile.columns / tile.column_steps;
  if (tile.line_steps * tile.column_steps == 1) {
    // Several may share a warp, too.
    tile.lines = power_of_two_for(shape.lines, tile.lines);
    tile.columns = power_of_two_for(shape.width, tile.columns);
  }
  tile.rows = kWarps * std::max<int64_t>(run / (tile.lines * tile.columns), 1);
  tile.threads = kWarps * kWarp;
  return tile;
}

// A gamma and a beta for each element make a row three times the work for L2, unless rows share them in L1.
int64_t held_bytes(const RowShape& shape) { return shape.has_weight_for_each ? kSplitBytes : kBlockBytes; }

bool exceeds(DType dtype, const RowShape& shape, int64_t block_bytes) {
  return saturated_product(std::max<int64_t>(shape.lines, 1), std::max<int64_t>(shape.width, 1)) >
         block_bytes / dtype_bytes(dtype);
}

NormTile tile_within(DType dtype, RowShape shape, Budget budget, bool split) {
  shape.lines = std::max<int64_t>(shape.lines, 1);
  shape.width = std::max<int64_t>(shape.width, 1);
  const int64_t bytes = dtype_bytes(dtype);
  const int64_t elements = saturated_product(shape.lines, shape.width);
  if (!split) {
    // Padding may take a little more.
    budget.block_bytes += budget.block_bytes / 6;
    return for_short_rows(cheapest_tile(bytes, shape, budget), bytes, shape);
  }

  const int64_t tile_bytes = std::min(kSplitBytes, budget.block_bytes);
  // A pair of rows waits for twice as many blocks.
  const bool fits_in_pairs = elements <= kWarp * tile_bytes / bytes;
  const int64_t rows = shape.has_weight_for_each && shape.lines == 1 && fits_in_pairs ? 2 : 1;
  // The exchange doubles what a thread costs, so each takes twice as much.
  NormTile tile =
      cheapest_tile(bytes, shape, {tile_bytes / rows, 2 * budget.thread_bytes, kSplitWarps / rows});
  tile.rows = rows;
  tile.threads *= static_cast<int>(rows);
  tile.split = true;
  tile.most_blocks = std::max(power_of_two_for(parts_of(shape, tile), kMostBlocksOfARow), kWarp);
  return tile;
}

// The search takes a microsecond, and a cached program repeats it at every call, mostly for the same rows.
NormTile tile_as_before(DType dtype, const RowShape& shape, const Budget& budget, bool split) {
  thread_local std::optional<std::tuple<DType, RowShape, Budget, bool>> last;
  thread_local NormTile tile;
  if (const std::tuple asked(dtype, shape, budget, split); last != asked) {
    tile = tile_within(dtype, shape, budget, split);
    last = asked;
  }
  return tile;
}

// Registers have no run-time index, and so no steps.
NormTile held_in_registers(NormTile tile) {
  tile.in_registers = true;
  tile.line_steps = tile.column_steps = 1;
  return tile;
}

}  // namespace

NormTile norm_tile(DType dtype, const RowShape& shape) {
  return tile_within(dtype, shape, {held_bytes(shape), kThreadBytes},
                     exceeds(dtype, shape, held_bytes(shape)));
}

int blocks_in_flight(const NormTile& tile, DType dtype, int threads) {
  constexpr int64_t kMostBlocks = 24;
  constexpr int64_t kMostThreads = 896;  // which leaves each 72 registers
  constexpr int64_t kMostLinesOfAWarp = 8;
  // A thread with parts of many lines needs its registers for their sums.
  if (tile.rows * tile.lines / tile.line_steps * kWarp > kMostLinesOfAWarp * threads) return 1;
  const int64_t most_bytes = tile.in_registers ? 32768 : 2 * kBlockBytes;
  const int64_t bytes = tile.rows * tile.lines * tile.columns * dtype_bytes(dtype);
  return static_cast<int>(
      std::clamp<int64_t>(std::min(most_bytes / bytes, kMostThreads / threads), 1, kMostBlocks));
}

NormTile read_norm_tile(Parameters& parameters, DType dtype, const RowShape& shape,
                        const std::function<RowShape(const CallInfo&)>& of_call) {
  const auto by_shape = [&](auto decide) {
    return of_call ? parameters.read([=](const CallInfo& call) { return decide(of_call(call)); })
                   : decide(shape);
  };
  const auto bytes = [&](const char* name, int64_t fallback) {
    constexpr int64_t kMostBytes = 196608;
    const int64_t value = parameters.integer(name, fallback);
    if (value < kVectorBytes || value > kMostBytes || value % kVectorBytes != 0)
      throw Error(fmt::format("{} must be a multiple of 16 from 16 to {}, not {}", name, kMostBytes, value));
    return value;
  };
  const bool in_registers = parameters.flag("in_registers", false);
  const Budget budget{.block_bytes = bytes("block_bytes", in_registers ? kSplitBytes : held_bytes(shape)),
                      .thread_bytes = bytes("thread_bytes", kThreadBytes)};
  const bool split = parameters.flag(
      "split", by_shape([=](const RowShape& rows) { return exceeds(dtype, rows, budget.block_bytes); }));
  parameters.candidates("block_bytes", {16384, 32768, 98304});
  parameters.candidates("thread_bytes", {64, 256});
  parameters.candidates("in_registers", {true});
  parameters.candidates("split", {true, false});
  const auto [rows, lines, columns, threads, line_steps, column_steps, most_blocks] =
      by_shape([=](const RowShape& given) {
        const NormTile tile = tile_as_before(dtype, given, budget, split);
        return std::array<int64_t, 7>{tile.rows,       tile.lines,        tile.columns,    tile.threads,
                                      tile.line_steps, tile.column_steps, tile.most_blocks};
      });
  const NormTile tile = {
      rows,       lines,        columns,    static_cast<int>(threads), split, /*in_registers=*/false,
      line_steps, column_steps, most_blocks};
  return in_registers ? held_in_registers(tile) : tile;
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
                            {"tile.line_steps", tile.line_steps},
                            {"tile.column_steps", tile.column_steps},
                            {"tile.most_blocks", tile.most_blocks}});
  if (tile.lines % tile.line_steps != 0 || tile.columns % tile.column_steps != 0)
    throw Error(std::string(program) +
                ": tile.line_steps and tile.column_steps must divide tile.lines and tile.columns");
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
