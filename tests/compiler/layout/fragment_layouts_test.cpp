// Holds the layouts of tensor cores against the PTX manual's formulas, and all layouts against enumeration.
#include "compiler/layout/fragment_layouts.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace tlc {
namespace {

Coordinates element_at(const Layout& layout, int64_t thread, int64_t place, int rank) {
  Coordinates at = layout.coordinates(Axis::Register, place, rank);
  for (int dim = 0; dim < rank; ++dim) {
    at[dim] += layout.coordinates(Axis::Lane, thread % kWarpSize, rank)[dim] +
               layout.coordinates(Axis::Warp, thread / kWarpSize, rank)[dim];
  }
  return at;
}

void expect_covers(const Layout& layout, const Coordinates& shape, int64_t threads) {
  SCOPED_TRACE(layout.str());
  ASSERT_EQ(layout.fault(shape), std::nullopt);
  ASSERT_EQ(layout.size(Axis::Warp) * kWarpSize, threads);
  std::map<Coordinates, int64_t> holders;
  for (int64_t thread = 0; thread < threads; ++thread) {
    for (int64_t place = 0; place < layout.size(Axis::Register); ++place) {
      const Coordinates at = element_at(layout, thread, place, static_cast<int>(shape.size()));
      if (std::ranges::equal(at, shape, std::less())) ++holders[at];
    }
  }
  int64_t elements = 1;
  for (const int64_t extent : shape) elements *= extent;
  EXPECT_EQ(std::ssize(holders), elements);
  for (const auto& [at, count] : holders) ASSERT_EQ(count, layout.replicas());
}

TEST(BlockedLayout, CoversAnyShapeWithAnyThreads) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const auto pick = [&](std::vector<int> values) { return values[random() % values.size()]; };
  for (int trial = 0; trial < 200; ++trial) {
    Coordinates shape(pick({1, 2, 3}));
    for (int64_t& extent : shape)
      extent = shape.size() == 3 ? pick({1, 2, 3, 8, 17}) : pick({1, 2, 5, 8, 24, 33, 64, 80});
    const int threads = kWarpSize * pick({1, 2, 3, 4, 5, 8, 12, 32});
    const int inner_dim = static_cast<int>(random() % shape.size());
    expect_covers(blocked_layout(shape, threads, inner_dim, pick({1, 2, 4, 8})), shape, threads);
  }
}

TEST(BlockedLayout, GivesNeighbouringLanesNeighbouringRuns) {
  const Layout layout = blocked_layout(Coordinates{16, 256}, 128, 1, 8);
  for (int64_t lane = 0; lane < kWarpSize; ++lane)
    for (int64_t place = 0; place < 8; ++place)
      EXPECT_EQ(element_at(layout, lane, place, 2), (Coordinates{0, (8 * lane) + place}));
}

// The manual's figures for D of wgmma m64nNk16 and for A in registers show the same pattern.
Coordinates documented(int64_t thread, int64_t place) {
  const int64_t lane = thread % kWarpSize;
  return {(thread / kWarpSize * 16) + (lane / 4) + (place / 2 % 2 * 8),
          (place / 4 * 8) + (lane % 4 * 2) + (place % 2)};
}

TEST(TensorCoreLayouts, AreThoseOfWgmma) {
  for (int64_t columns = 8; columns <= 256; columns += 8) {
    const Layout accumulator = accumulator_layout(std::array<int64_t, 2>{64, columns}, {4, 1, 1, 1});
    ASSERT_EQ(accumulator.size(Axis::Register), columns / 2);
    for (int64_t thread = 0; thread < 128; ++thread)
      for (int64_t place = 0; place < columns / 2; ++place)
        ASSERT_EQ(element_at(accumulator, thread, place, 2), documented(thread, place));
    EXPECT_EQ(matrix_dims(accumulator).has_value(), columns % 16 == 0) << columns;
  }
}

// Each instruction takes its registers in one run: a band of rows at a time, and in A a step of depth at a
// time.
void expect_bands(int64_t bands, const Partition& partition) {
  constexpr int64_t kColumns = 24;
  constexpr int64_t kDepth = 48;
  const int64_t band_rows = partition.team_warps * kMmaRows;
  const int64_t rows = bands * band_rows * partition.row_teams;
  const int64_t team_threads = partition.team_warps * kWarpSize;
  const int64_t threads = team_threads * partition.row_teams * partition.column_teams * partition.replicas;
  const Layout c = accumulator_layout(std::array{rows, kColumns * partition.column_teams}, partition);
  const Layout a = operand_a_layout(c, kDepth);
  expect_covers(c, {rows, kColumns * partition.column_teams}, threads);
  expect_covers(a, {rows, kDepth}, threads);
  for (int64_t thread = 0; thread < threads; ++thread) {
    const Coordinates corner = element_at(c, thread / team_threads * team_threads, 0, 2);
    const auto wanted = [&](int64_t place, int64_t width, int64_t first_column) {
      const Coordinates in_band = documented(thread % team_threads, place % (width / 2));
      return Coordinates{corner[0] + (place / (width / 2) * band_rows) + in_band[0],
                         first_column + in_band[1]};
    };
    for (int64_t place = 0; place < c.size(Axis::Register); ++place)
      ASSERT_EQ(element_at(c, thread, place, 2), wanted(place, kColumns, corner[1])) << c.str();
    for (int64_t place = 0; place < a.size(Axis::Register); ++place)
      ASSERT_EQ(element_at(a, thread, place, 2), wanted(place, kDepth, 0)) << a.str();
  }
}

TEST(TensorCoreLayouts, RepeatThatPatternInEveryPartition) {
  for (const int64_t team_warps : {1, 4})
    for (const int64_t bands : {1, 2, 3})
      for (const Partition& partition : std::vector<Partition>{
               {team_warps, 1, 1, 1}, {team_warps, 3, 1, 1}, {team_warps, 2, 2, 1}, {team_warps, 1, 2, 3}})
        expect_bands(bands, partition);
}

}  // namespace
}  // namespace tlc
