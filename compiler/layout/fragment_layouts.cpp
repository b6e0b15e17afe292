#include "compiler/layout/fragment_layouts.h"
#include "compiler/layout/subscripts.h"

#include <algorithm>
#include <numeric>

namespace tlc {
namespace {

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

Digits matrix_lanes(MatrixDims dims) { return {{4, dims.column, 2}, {8, dims.row, 1}}; }

// Hands out the places of a tile, finest first, to the digits of one axis after another.
class Dealer {
 public:
  explicit Dealer(Shape shape) : shape_(shape), dealt_(shape.size(), 1) {}

  [[nodiscard]] int64_t left(int dim) const { return ceil_div(shape_[dim], dealt_[dim]); }

  void give(Digits& digits, int dim, int64_t extent) {
    digits.push_back({extent, dim, dealt_[dim]});
    dealt_[dim] *= extent;
  }

  // Spreads `count` lanes or warps over `dims`: evenly where that works, then with padding, and what
  // is left as replicas.
  void spread(Digits& digits, int64_t count, std::vector<int> dims) {
    for (const int dim : dims) {
      const int64_t share = std::gcd(count, left(dim));
      give(digits, dim, share);
      count /= share;
    }
    std::ranges::stable_sort(dims, std::greater(), [&](int dim) { return left(dim); });
    for (const int dim : dims) {
      int64_t share = std::min(count, left(dim));
      while (count % share != 0) ++share;
      give(digits, dim, share);
      count /= share;
    }
    digits.push_back({count, Digit::kReplica, 0});
  }

 private:
  Shape shape_;
  std::vector<int64_t> dealt_;
};

Layout blocked_candidate(Shape shape, int threads, int inner_dim, int64_t vector, int inner_lanes) {
  std::vector<int> dims;
  for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim)
    if (dim != inner_dim) dims.push_back(dim);
  Dealer dealer(shape);
  Digits registers;
  Digits lanes;
  Digits warps;
  dealer.give(registers, inner_dim, vector);
  dealer.give(lanes, inner_dim, inner_lanes);
  dealer.spread(lanes, kWarpSize / inner_lanes, dims);
  dims.push_back(inner_dim);
  dealer.spread(warps, threads / kWarpSize, dims);
  dealer.give(registers, inner_dim, dealer.left(inner_dim));
  for (const int dim : dims) dealer.give(registers, dim, dealer.left(dim));
  return Layout::fragment(registers, lanes, warps);
}

}  // namespace

Layout accumulator_layout(Shape shape, const Partition& partition) {
  const int row = static_cast<int>(shape.size()) - 2;
  const int column = row + 1;
  const int64_t team_rows = shape[row] / partition.row_teams;
  const int64_t team_columns = shape[column] / partition.column_teams;
  const int64_t step = partition.team_warps * kMmaRows;
  Digits registers = {{2, column, 1},
                      {2, row, 8},
                      {team_columns / kMmaColumns, column, kMmaColumns},
                      {team_rows / step, row, step}};
  Digits warps = {{partition.team_warps, row, kMmaRows},
                  {partition.row_teams, row, team_rows},
                  {partition.column_teams, column, team_columns}};
  int64_t teams = partition.batch_teams;
  for (int dim = row - 1; dim >= 0; --dim) {
    const int64_t share = std::gcd(teams, shape[dim]);
    warps.push_back({share, dim, 1});
    registers.push_back({shape[dim] / share, dim, share});
    teams /= share;
  }
  warps.push_back({partition.replicas, Digit::kReplica, 0});
  return Layout::fragment(registers, matrix_lanes({row, column}), warps);
}

Layout operand_a_layout(const Layout& accumulator, int64_t depth, int element_bytes, int rank) {
  const int64_t word = 4 / element_bytes;
  const int row = rank - 2;
  const int column = rank - 1;
  DimMap kept(column);
  std::iota(kept.begin(), kept.end(), 0);
  const Layout rows = accumulator.project(kept);
  // The first row digit starts with the two halves of a 16-row block, and may run on past it.
  Digits registers = rows.digits(Axis::Register);
  registers[0] = {registers[0].extent / 2, row, kMmaRows};
  registers.insert(registers.begin(),
                   {{word, column, 1}, {2, row, 8}, {depth / (4 * word), column, 4 * word}});
  return Layout::fragment(registers, {{4, column, word}, {8, row, 1}}, rows.digits(Axis::Warp));
}

std::optional<MatrixDims> matrix_dims(const Layout& layout) {
  const Digits& registers = layout.digits(Axis::Register);
  if (registers.size() < 3) return std::nullopt;
  const MatrixDims dims{registers[1].dim, registers[0].dim};
  const bool matches = layout.digits(Axis::Lane) == matrix_lanes(dims) &&
                       registers[0] == Digit{2, dims.column, 1} && registers[1] == Digit{2, dims.row, 8} &&
                       registers[2].dim == dims.column && registers[2].stride == 8 &&
                       registers[2].extent % 2 == 0;
  return matches ? std::optional(dims) : std::nullopt;
}

Layout blocked_layout(Shape shape, int threads, int inner_dim, int64_t vector) {
  const int64_t elements = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  vector = std::gcd(vector, shape[inner_dim]);
  while (vector > 1 && elements / vector < threads) vector /= 2;
  // Fewer lanes along the inner dimension can avoid padding, but under 8 they waste memory sectors.
  constexpr int kCoalescedLanes = 8;
  const int64_t runs = shape[inner_dim] / vector;
  std::optional<Layout> best;
  int64_t best_cost = 0;
  for (int lanes = kWarpSize; lanes >= 1; lanes /= 2) {
    if (lanes >= 2 * runs) continue;
    Layout candidate = blocked_candidate(shape, threads, inner_dim, vector, lanes);
    const int64_t cost =
        candidate.size(Axis::Register) * (lanes < std::min<int64_t>(kCoalescedLanes, runs) ? 3 : 2);
    if (!best || cost < best_cost) {
      best = std::move(candidate);
      best_cost = cost;
    }
  }
  return best.value_or(Layout());
}

std::vector<Layout> layouts_of_blocks(Shape shape, int threads, Digit first, Digit second) {
  Coordinates blocks(shape.begin(), shape.end());
  Moves stretch(shape.size());
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const int64_t side = dim == first.dim ? first.extent : dim == second.dim ? second.extent : 1;
    stretch[dim] = {{blocks[dim] /= side, dim, side}};
  }
  std::vector<Layout> layouts;
  for (const int dim : {first.dim, second.dim}) {
    for (int lanes = kWarpSize; lanes >= 1; lanes /= 2) {
      if (lanes >= 2 * blocks[dim]) continue;
      const Layout of_blocks =
          compose(blocked_candidate(blocks, threads, dim, 1, lanes), stretch).value_or(Layout());
      Digits registers = of_blocks.digits(Axis::Register);
      registers.insert(registers.begin(), {first, second});
      layouts.push_back(
          Layout::fragment(registers, of_blocks.digits(Axis::Lane), of_blocks.digits(Axis::Warp)));
    }
  }
  return layouts;
}

Layout layout_of_fewest_registers(Shape shape, int threads, int inner_dim) {
  constexpr int64_t kVectorsOfADimension = 4;
  const auto registers = [&](const Layout& layout) {
    int64_t total = layout.size(Axis::Register);
    for (int dim = 0; dim < std::ssize(shape); ++dim)
      total += kVectorsOfADimension * layout.project({dim}).size(Axis::Register);
    return total;
  };
  Layout best = blocked_layout(shape, threads, inner_dim, 1);
  for (int lanes = 1; lanes <= kWarpSize && lanes < 2 * shape[inner_dim]; lanes *= 2) {
    Layout candidate = blocked_candidate(shape, threads, inner_dim, 1, lanes);
    if (registers(candidate) < registers(best)) best = std::move(candidate);
  }
  return best;
}

}  // namespace tlc
