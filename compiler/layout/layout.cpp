#include "compiler/layout/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace tlc {
namespace {

// No tile has more places than this; the bound keeps products of untrusted digits from overflowing.
constexpr int64_t kMaxPlaces = int64_t{1} << 24;

Digits canonical(Digits digits) {
  Digits merged;
  for (Digit& digit : digits) {
    if (digit.extent == 1) continue;
    if (digit.is_replica()) digit.stride = 0;
    const bool small = digit.extent > 0 && digit.extent <= kMaxPlaces;
    if (small && !merged.empty()) {
      Digit& last = merged.back();
      if (last.dim == digit.dim && last.extent > 0 && last.extent <= kMaxPlaces &&
          digit.stride % last.extent == 0 && digit.stride / last.extent == last.stride) {
        last.extent *= digit.extent;
        continue;
      }
    }
    merged.push_back(digit);
  }
  return merged;
}

Digits sorted(Digits digits) {
  std::ranges::sort(digits, {}, [](const Digit& digit) { return std::pair(digit.dim, digit.stride); });
  return canonical(std::move(digits));
}

}  // namespace

const char* axis_name(Axis axis) {
  constexpr std::array kNames = {"register", "lane", "warp", "offset"};
  return kNames[static_cast<int>(axis)];
}

Layout Layout::fragment(Digits registers, Digits lanes, Digits warps) {
  Layout layout;
  layout.axes_ = {
      canonical(std::move(registers)), canonical(std::move(lanes)), canonical(std::move(warps)), {}};
  return layout;
}

Layout Layout::shared(Digits offsets, int swizzle) {
  Layout layout;
  layout.axes_[static_cast<int>(Axis::Offset)] = canonical(std::move(offsets));
  layout.swizzle_ = swizzle;
  return layout;
}

int64_t Layout::size(Axis axis) const {
  int64_t size = 1;
  for (const Digit& digit : digits(axis)) size *= digit.extent;
  return size;
}

int64_t Layout::extent(int dim) const {
  int64_t extent = 1;
  for (const Digits& axis : axes_)
    for (const Digit& digit : axis)
      if (digit.dim == dim) extent *= digit.extent;
  return extent;
}

int64_t Layout::replicas() const { return extent(Digit::kReplica); }

Coordinates Layout::coordinates(Axis axis, int64_t index, int rank) const {
  Coordinates result(rank);
  for (const Digit& digit : digits(axis)) {
    if (!digit.is_replica()) result[digit.dim] += index % digit.extent * digit.stride;
    index /= digit.extent;
  }
  return result;
}

int64_t Layout::index(Axis axis, Shape coordinates) const {
  int64_t index = 0;
  int64_t weight = 1;
  for (const Digit& digit : digits(axis)) {
    if (!digit.is_replica()) index += coordinates[digit.dim] / digit.stride % digit.extent * weight;
    weight *= digit.extent;
  }
  return index;
}

int64_t Layout::byte_offset(Shape coordinates, int element_bytes) const {
  return apply_swizzle(index(Axis::Offset, coordinates) * element_bytes, swizzle_);
}

Layout Layout::project(const DimMap& map) const {
  auto projected = [&](Axis axis) {
    Digits result;
    for (Digit digit : digits(axis)) {
      const auto follower = digit.is_replica() ? map.end() : std::ranges::find(map, digit.dim);
      digit.dim = follower == map.end() ? Digit::kReplica : static_cast<int>(follower - map.begin());
      if (!digit.is_replica() || axis != Axis::Register) result.push_back(digit);
    }
    return result;
  };
  return fragment(projected(Axis::Register), projected(Axis::Lane), projected(Axis::Warp));
}

bool Layout::same_owners(const Layout& other) const {
  return digits(Axis::Lane) == other.digits(Axis::Lane) && digits(Axis::Warp) == other.digits(Axis::Warp) &&
         sorted(digits(Axis::Register)) == sorted(other.digits(Axis::Register));
}

std::optional<std::string> Layout::fault(Shape shape) const {
  const int rank = static_cast<int>(shape.size());
  Digits all;
  int64_t places = 1;
  for (const Axis axis : kAxes) {
    for (const Digit& digit : digits(axis)) {
      if (digit.extent < 1 || digit.extent > kMaxPlaces / places)
        return fmt::format("a digit of extent {} is out of range", digit.extent);
      places *= digit.extent;
      if (digit.dim < Digit::kReplica || digit.dim >= rank)
        return fmt::format("a digit names dimension {} of a tile of rank {}", digit.dim, rank);
      if (digit.is_replica() && (axis == Axis::Register || axis == Axis::Offset))
        return fmt::format("only lanes and warps can be replicas, not {}s", axis_name(axis));
      if (!digit.is_replica()) all.push_back(digit);
    }
  }
  if (is_fragment() && size(Axis::Lane) != kWarpSize)
    return fmt::format("the lane digits count {} lanes, not {}", size(Axis::Lane), kWarpSize);
  if (!is_fragment() && size(Axis::Register) * size(Axis::Warp) > 1) return "there are no lane digits";
  if (swizzle_ != 0 && swizzle_ != 32 && swizzle_ != 64 && swizzle_ != 128)
    return fmt::format("a swizzle spans 32, 64 or 128 bytes, not {}", swizzle_);
  for (const Digit& digit : sorted(all))
    if (digit.stride != 1) return fmt::format("the digits of dimension {} overlap or leave gaps", digit.dim);
  for (int dim = 0; dim < rank; ++dim) {
    if (extent(dim) < shape[dim] || (shape[dim] == 1 && extent(dim) != 1))
      return fmt::format("it covers {} places of dimension {}, which has {}", extent(dim), dim, shape[dim]);
  }
  if (sorted(all).size() !=
      static_cast<size_t>(std::ranges::count_if(shape, [](int64_t n) { return n > 1; })))
    return "two digits of one dimension overlap";
  return std::nullopt;
}

std::string Layout::str() const {
  std::vector<std::string> parts;
  for (const Axis axis : kAxes) {
    if ((axis == Axis::Offset) == is_fragment()) continue;
    std::vector<std::string> texts;
    for (const Digit& digit : digits(axis)) {
      texts.push_back(digit.is_replica() ? fmt::format("{}:replica", digit.extent)
                                         : fmt::format("{}:d{}*{}", digit.extent, digit.dim, digit.stride));
    }
    parts.push_back(fmt::format("{} = [{}]", axis_name(axis), fmt::join(texts, ", ")));
  }
  if (swizzle_ != 0) parts.push_back(fmt::format("swizzle = {}", swizzle_));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace tlc
