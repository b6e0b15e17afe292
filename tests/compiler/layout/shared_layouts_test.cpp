// Holds the shared-memory layouts against the hardware's rules.
#include "compiler/layout/shared_layouts.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace tlc {
namespace {

struct Tile {
  int64_t lines;
  int64_t length;  // of a line, in elements
  int bytes;       // of an element
  int inner_dim;

  [[nodiscard]] Coordinates at(int64_t line, int64_t x) const {
    return inner_dim == 1 ? Coordinates{line, x} : Coordinates{x, line};
  }
  [[nodiscard]] Coordinates shape() const { return at(lines, length); }
  [[nodiscard]] Layout layout() const { return swizzled_layout(shape(), bytes, inner_dim); }
};

std::vector<Tile> tiles() {
  std::vector<Tile> result;
  for (const int64_t lines : {3, 8, 24, 64})
    for (const int64_t length : {5, 8, 16, 48, 64, 80, 96, 224, 448})
      for (const int bytes : {1, 2, 4})
        for (const int inner_dim : {0, 1}) result.push_back({lines, length, bytes, inner_dim});
  return result;
}

TEST(SwizzledLayout, GivesEachElementItsOwnPlaceAndLeavesNoGap) {
  for (const Tile& tile : tiles()) {
    const Layout layout = tile.layout();
    ASSERT_EQ(layout.fault(tile.shape()), std::nullopt) << layout.str();
    std::vector<int64_t> offsets;
    for (int64_t line = 0; line < tile.lines; ++line)
      for (int64_t x = 0; x < tile.length; ++x)
        offsets.push_back(layout.byte_offset(tile.at(line, x), tile.bytes));
    std::ranges::sort(offsets);
    for (int64_t n = 0; n < std::ssize(offsets); ++n) ASSERT_EQ(offsets[n], n * tile.bytes) << layout.str();
  }
}

TEST(SwizzledLayout, TakesTheWidestSpanThatDividesTheLineAndTheGrain) {
  const auto span = [](int64_t lines, int64_t length, int64_t grain = 0) {
    return swizzled_layout(Coordinates{lines, length}, 2, 1, grain).swizzle();
  };
  EXPECT_EQ(span(64, 448), 128);
  EXPECT_EQ(span(64, 448, 224), 64);
  EXPECT_EQ(span(64, 96), 64);
  EXPECT_EQ(span(64, 80), 32);
  EXPECT_EQ(span(64, 24), 0);
  EXPECT_EQ(span(12, 64), 0);
}

// TMA writes a box as lines of one span, and permutes the 16-byte chunks of each by the number of its
// 128-byte row. A tile is such boxes side by side.
TEST(SwizzledLayout, IsWhereTmaPutsEachElement) {
  for (const Tile& tile : tiles()) {
    const Layout layout = tile.layout();
    const int64_t span = layout.swizzle();
    if (span == 0) continue;
    for (int64_t line = 0; line < tile.lines; ++line) {
      for (int64_t x = 0; x < tile.length; ++x) {
        const int64_t byte = x * tile.bytes;
        const int64_t chunk = (byte % span / 16) ^ (line * span / 128 % (span / 16));
        ASSERT_EQ(layout.byte_offset(tile.at(line, x), tile.bytes),
                  byte / span * tile.lines * span + line * span + chunk * 16 + byte % 16)
            << layout.str();
      }
    }
  }
}

// ldmatrix reads 16 bytes from each of 8 lines at once, and the 32 banks are 8 such groups.
int64_t fewest_bank_groups(const Tile& tile, const Layout& layout) {
  int64_t fewest = 8;
  for (int64_t first = 0; first < tile.lines; first += 8) {
    for (int64_t x = 0; x < tile.length; x += 16 / tile.bytes) {
      std::set<int64_t> groups;
      for (int64_t line = first; line < first + 8; ++line)
        groups.insert(layout.byte_offset(tile.at(line, x), tile.bytes) / 16 % 8);
      fewest = std::min(fewest, std::ssize(groups));
    }
  }
  return fewest;
}

TEST(SwizzledLayout, HasNoBankConflictsForLdmatrix) {
  for (const Tile& tile : tiles())
    if (tile.layout().swizzle() != 0)
      ASSERT_EQ(fewest_bank_groups(tile, tile.layout()), 8) << tile.layout().str();
  const Tile square = {64, 64, 2, 1};
  EXPECT_EQ(fewest_bank_groups(square, linear_layout(square.shape(), 1)), 1);
}

TEST(Panels, DescribeTheLayoutThatTheyWereFoundIn) {
  for (const Tile& tile : tiles()) {
    const Layout layout = tile.layout();
    const Panels panels = as_panels(layout, tile.shape(), tile.bytes).value_or(Panels{-1, 0, 0});
    ASSERT_EQ(panels.inner_dim, tile.inner_dim) << layout.str();
    ASSERT_EQ(panels.lines, tile.lines);
    ASSERT_EQ(panels.width, layout.swizzle() == 0 ? tile.length : layout.swizzle() / tile.bytes);
  }
  EXPECT_FALSE(as_panels(Layout::shared({{8, 1, 1}, {8, 0, 1}, {2, 1, 8}}), Coordinates{8, 16}, 2));
}

}  // namespace
}  // namespace tlc
