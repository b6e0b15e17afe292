// Holds the layout algebra against enumeration, on random layouts.
#include "compiler/layout/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

namespace tlc {
namespace {

constexpr int kTrials = 300;
constexpr std::array kThreadAxes = {Axis::Register, Axis::Lane, Axis::Warp};

// A fragment layout as its digits were drawn, before they are made canonical.
struct Sample {
  std::array<Digits, 3> axes;
  Coordinates shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] Layout layout() const { return Layout::fragment(axes[0], axes[1], axes[2]); }
};

// The element in each register of each thread.
using Table = std::vector<std::vector<Coordinates>>;

// The oracle: what each value of one hardware index adds, by counting rather than by division.
std::vector<Coordinates> count_through(const Digits& digits, int rank) {
  std::vector<Coordinates> result = {Coordinates(rank)};
  for (const Digit& digit : digits) {
    const std::vector<Coordinates> lower = std::exchange(result, {});
    for (int64_t value = 0; value < digit.extent; ++value) {
      for (Coordinates element : lower) {
        if (!digit.is_replica()) element[digit.dim] += value * digit.stride;
        result.push_back(element);
      }
    }
  }
  return result;
}

Coordinates sum(Coordinates a, const Coordinates& b) {
  for (size_t dim = 0; dim < a.size(); ++dim) a[dim] += b[dim];
  return a;
}

Table enumerate(const std::array<Digits, 3>& axes, int rank) {
  Digits threads = axes[1];
  threads.insert(threads.end(), axes[2].begin(), axes[2].end());
  const std::vector<Coordinates> registers = count_through(axes[0], rank);
  Table table;
  for (const Coordinates& thread : count_through(threads, rank)) {
    table.emplace_back();
    for (const Coordinates& step : registers) table.back().push_back(sum(thread, step));
  }
  return table;
}

Table enumerate(const Layout& layout, int rank) {
  return enumerate({layout.digits(Axis::Register), layout.digits(Axis::Lane), layout.digits(Axis::Warp)},
                   rank);
}

Table without_register_order(Table table) {
  for (std::vector<Coordinates>& registers : table) {
    std::ranges::sort(registers);
    registers.erase(std::unique(registers.begin(), registers.end()), registers.end());
  }
  return table;
}

class RandomLayouts : public testing::Test {
 protected:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }

  // Prime digits, dealt to dimensions and given their strides in a random order.
  Sample draw() {
    Sample sample{.shape = Coordinates(1 + below(3), 1)};
    constexpr std::array<int64_t, 6> kExtents = {1, 2, 2, 2, 3, 5};
    for (int n = below(4); n > 0; --n) sample.axes[0].push_back({kExtents[below(kExtents.size())]});
    sample.axes[1].assign(5, {2});
    for (int n = below(3); n > 0; --n) sample.axes[2].push_back({1 + below(3)});
    std::vector<Digit*> moving;
    for (int axis = 0; axis < 3; ++axis)
      for (Digit& digit : sample.axes[axis])
        if (axis == 0 || below(5) != 0) moving.push_back(&digit);
    if (below(2) == 0) std::ranges::shuffle(moving, random_);  // in order, many digits merge
    for (Digit* digit : moving) {
      digit->dim = below(sample.shape.size());
      digit->stride = sample.shape[digit->dim];
      sample.shape[digit->dim] *= digit->extent;
    }
    return sample;
  }

  // Swaps two digits of one axis, which may or may not move any element.
  Sample neighbour(Sample sample) {
    Digits& digits = sample.axes[below(3)];
    if (digits.empty()) return sample;
    const int first = below(digits.size());
    std::swap(digits[first], digits[below(digits.size())]);
    return sample;
  }

  std::mt19937 random_{1};
};

TEST_F(RandomLayouts, CoordinatesAndIndexAreInverse) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Sample sample = draw();
    const Layout layout = sample.layout();
    SCOPED_TRACE(layout.str());
    const Table table = enumerate(sample.axes, sample.rank());
    ASSERT_EQ(std::ssize(table), layout.size(Axis::Lane) * layout.size(Axis::Warp));
    ASSERT_EQ(std::ssize(table[0]), layout.size(Axis::Register));
    std::map<Coordinates, int64_t> holders;
    for (int64_t thread = 0; thread < std::ssize(table); ++thread) {
      for (int64_t slot = 0; slot < std::ssize(table[0]); ++slot) {
        const Coordinates& element = table[thread][slot];
        const std::array place = {slot, thread % kWarpSize, thread / kWarpSize};
        const bool first_holder = holders[element]++ == 0;
        Coordinates total(sample.rank());
        for (int axis = 0; axis < 3; ++axis) {
          total = sum(total, layout.coordinates(kThreadAxes[axis], place[axis], sample.rank()));
          if (first_holder) ASSERT_EQ(layout.index(kThreadAxes[axis], element), place[axis]);
        }
        ASSERT_EQ(total, element);
      }
    }
    for (const auto& [element, count] : holders) ASSERT_EQ(count, layout.replicas());
    for (int dim = 0; dim < sample.rank(); ++dim) ASSERT_EQ(layout.extent(dim), sample.shape[dim]);
  }
}

TEST_F(RandomLayouts, AreEqualExactlyWhenTheyPlaceEveryElementAlike) {
  std::array<int, 2> outcomes = {};
  for (int trial = 0; trial < 4 * kTrials; ++trial) {
    const Sample a = draw();
    const Sample b = neighbour(a);
    const bool alike = enumerate(a.axes, a.rank()) == enumerate(b.axes, b.rank());
    ASSERT_EQ(a.layout() == b.layout(), alike) << a.layout().str() << "\n" << b.layout().str();
    ++outcomes[alike ? 1 : 0];
  }
  EXPECT_GT(std::ranges::min(outcomes), kTrials / 2);
}

TEST(Layout, IgnoresHowADigitIsFactored) {
  const Digits lanes = {{32, 1, 1}};
  const Layout whole = Layout::fragment({{6, 0, 1}}, lanes, {{6}});
  EXPECT_EQ(Layout::fragment({{2, 0, 1}, {1, 1, 7}, {3, 0, 2}}, lanes, {{3}, {2}}), whole);
  EXPECT_EQ(Layout::fragment({{3, 0, 1}, {2, 0, 3}}, lanes, {{2, Digit::kReplica, 5}, {3}}), whole);
  EXPECT_NE(Layout::fragment({{3, 0, 2}, {2, 0, 1}}, lanes, {{6}}), whole);
}

TEST_F(RandomLayouts, HaveTheSameOwnersExactlyWhenEachThreadHoldsTheSameSet) {
  int reordered = 0;
  for (int trial = 0; trial < 4 * kTrials; ++trial) {
    const Sample a = draw();
    const Sample b = neighbour(neighbour(a));
    const bool same = without_register_order(enumerate(a.axes, a.rank())) ==
                      without_register_order(enumerate(b.axes, b.rank()));
    ASSERT_EQ(a.layout().same_owners(b.layout()), same) << a.layout().str() << "\n" << b.layout().str();
    if (same && a.layout() != b.layout()) ++reordered;
  }
  EXPECT_GT(reordered, 10);
}

TEST_F(RandomLayouts, ProjectionLeavesEachThreadTheImagesOfItsElements) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Sample sample = draw();
    DimMap map = {kNoDim};
    for (int dim = 0; dim < sample.rank(); ++dim) map.push_back(dim);
    std::ranges::shuffle(map, random_);
    map.resize(1 + below(map.size()));
    const auto image = [&](const Coordinates& values, int64_t absent) {
      Coordinates result;
      for (const int dim : map) result.push_back(dim == kNoDim ? absent : values[dim]);
      return result;
    };
    Table expected = enumerate(sample.axes, sample.rank());
    for (std::vector<Coordinates>& registers : expected)
      for (Coordinates& element : registers) element = image(element, 0);

    const Layout projected = sample.layout().project(map);
    SCOPED_TRACE(sample.layout().str() + " to " + projected.str());
    ASSERT_EQ(without_register_order(enumerate(projected, static_cast<int>(map.size()))),
              without_register_order(expected));
    ASSERT_EQ(projected.fault(image(sample.shape, 1)), std::nullopt);
  }
}

// Whether the places of one replica count through a box that holds the tile, each element once.
bool is_valid(const Sample& sample) {
  Digits moving;
  for (const Digits& digits : sample.axes)
    std::ranges::copy_if(digits, std::back_inserter(moving), [](const Digit& d) { return !d.is_replica(); });
  const std::vector<Coordinates> places = count_through(moving, sample.rank());
  int64_t volume = 1;
  for (int dim = 0; dim < sample.rank(); ++dim) {
    int64_t reach = 0;
    for (const Coordinates& place : places) reach = std::max(reach, place[dim] + 1);
    if (reach < sample.shape[dim] || (sample.shape[dim] == 1 && reach > 1)) return false;
    volume *= reach;
  }
  return volume == std::ssize(places) && std::set(places.begin(), places.end()).size() == places.size();
}

TEST_F(RandomLayouts, HaveAFaultExactlyWhenEnumerationFindsAGapOrAnOverlap) {
  std::array<int, 2> outcomes = {};
  for (int trial = 0; trial < 4 * kTrials; ++trial) {
    Sample sample = draw();
    Digit& digit = sample.axes[1][below(5)];
    switch (below(4)) {
      case 0: digit = {2, below(sample.shape.size()), below(9)}; break;
      case 1: digit = {2}; break;
      case 2: {
        int64_t& extent = sample.shape[below(sample.shape.size())];
        extent = std::max<int64_t>(1, extent + below(5) - 3);
        break;
      }
      default: break;
    }
    const bool valid = is_valid(sample);
    ASSERT_EQ(!sample.layout().fault(sample.shape), valid)
        << sample.layout().str() << " on " << testing::PrintToString(sample.shape);
    ++outcomes[valid ? 1 : 0];
  }
  EXPECT_GT(std::ranges::min(outcomes), kTrials / 2);
}

TEST(Layout, NamesWhatIsWrongWithItsDigits) {
  const Coordinates shape = {32};
  const auto fault = [&](const Layout& layout) { return layout.fault(shape).value_or("none"); };
  EXPECT_EQ(fault(Layout::fragment({{2, 0, 16}}, {{16, 0, 1}}, {})),
            "the lane digits count 16 lanes, not 32");
  EXPECT_EQ(fault(Layout::fragment({{2}}, {{32, 0, 1}}, {})),
            "only lanes and warps can be replicas, not registers");
  EXPECT_EQ(fault(Layout::shared({{32, 1, 1}})), "a digit names dimension 1 of a tile of rank 1");
  EXPECT_EQ(fault(Layout::shared({{0, 0, 1}})), "a digit of extent 0 is out of range");
  EXPECT_EQ(fault(Layout::shared({{32, 0, 1}}, 48)), "a swizzle spans 32, 64 or 128 bytes, not 48");
}

}  // namespace
}  // namespace tlc
