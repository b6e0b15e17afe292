// The layout algebra: which register, lane, warp or shared-memory offset holds each element of a tile.
//
// A layout splits each hardware index into mixed-radix digits, least significant first. A digit moves
// along one tile dimension by a stride, or is a replica and moves nowhere. The 64x24 accumulator of one
// warpgroup is
//
//   register = [2:d1*1, 2:d0*8, 3:d1*8]   lane = [4:d1*2, 8:d0*1]   warp = [4:d0*16]
//
// so register 6 = (0, 1, 1) of lane 5 = (1, 1) of warp 2 holds row 8 + 1 + 32, column 8 + 2.
//
// The digits of one dimension, sorted by stride, count through 0..extent-1 exactly once. That extent may
// exceed the tile's: the places beyond it are padding and hold nothing.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tlc {

inline constexpr int kWarpSize = 32;

enum class Axis : uint8_t { Register, Lane, Warp, Offset };
inline constexpr std::array kAxes = {Axis::Register, Axis::Lane, Axis::Warp, Axis::Offset};
const char* axis_name(Axis axis);

struct Digit {
  static constexpr int kReplica = -1;

  int64_t extent = 1;
  int dim = kReplica;
  int64_t stride = 0;

  [[nodiscard]] bool is_replica() const { return dim == kReplica; }
  bool operator==(const Digit&) const = default;
};

using Digits = std::vector<Digit>;
using Coordinates = std::vector<int64_t>;
using Shape = std::span<const int64_t>;

// Entry d names the dimension of another space that dimension d follows, or is kNoDim.
using DimMap = std::vector<int>;
inline constexpr int kNoDim = -1;

// A value in canonical form: two layouts are equal exactly when they place every element alike.
class Layout {
 public:
  Layout() = default;
  static Layout fragment(Digits registers, Digits lanes, Digits warps);
  // `swizzle` is 0 or a span of 32, 64 or 128 bytes: bits 7.. of a byte offset are XORed into bits 4..
  static Layout shared(Digits offsets, int swizzle = 0);

  [[nodiscard]] const Digits& digits(Axis axis) const { return axes_[static_cast<int>(axis)]; }
  [[nodiscard]] int swizzle() const { return swizzle_; }
  [[nodiscard]] bool is_fragment() const { return !digits(Axis::Lane).empty(); }

  // How many values a hardware index takes.
  [[nodiscard]] int64_t size(Axis axis) const;
  // How far the layout reaches along a dimension, padding included.
  [[nodiscard]] int64_t extent(int dim) const;
  // How many threads hold each element.
  [[nodiscard]] int64_t replicas() const;

  // What one hardware index adds to each of `rank` coordinates. An element's are the sum over the axes.
  [[nodiscard]] Coordinates coordinates(Axis axis, int64_t index, int rank) const;
  // The inverse: the index along `axis` of the first holder of an element.
  [[nodiscard]] int64_t index(Axis axis, Shape coordinates) const;
  // Where an element of a shared tile lies, swizzle included.
  [[nodiscard]] int64_t byte_offset(Shape coordinates, int element_bytes) const;

  // The layout of a tile whose dimension d follows dimension map[d] of this one: a transpose, or the
  // result of a reduction. Threads that differ only along a dropped dimension become replicas.
  [[nodiscard]] Layout project(const DimMap& map) const;
  // Whether every thread holds the same elements in both, in whatever register order.
  [[nodiscard]] bool same_owners(const Layout& other) const;

  // Why this is no layout for a tile of `shape`, or nothing if it is one.
  [[nodiscard]] std::optional<std::string> fault(Shape shape) const;
  [[nodiscard]] std::string str() const;

  bool operator==(const Layout&) const = default;

 private:
  std::array<Digits, kAxes.size()> axes_;
  int swizzle_ = 0;
};

inline int64_t apply_swizzle(int64_t byte_offset, int swizzle) {
  return swizzle == 0 ? byte_offset : byte_offset ^ (byte_offset >> 3 & (swizzle - 16));
}

}  // namespace tlc
