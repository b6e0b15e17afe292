// Which element of a tile each iteration of a loop names, and how layouts compose with that.
//
// Most subscripts only deal out the digits of the loop's indices. In a loop of 64 x 32, x(i, 2 * j + 1) has
//
//   i = [64:d0*1]   j = [32:d1*2]
//
// and x(i, j / 4) has j = [4:replica, 8:d1*1]. These moves carry a layout from the loop to the tile, and
// their inverse carries one back. They leave out the constants, such as that of j + 32 or j ^ 1, so they only
// propose layouts. What must move between two layouts is read from the subscripts' values; see routes.h.
#pragma once

#include "compiler/layout/layout.h"

namespace tlc {

// The digits of each index of one space, as moves in another. The last digit of each has no upper limit.
using Moves = std::vector<Digits>;

// The layout in the other space, unless a digit straddles two moves.
std::optional<Layout> compose(const Layout& layout, const Moves& moves);
// For moves without replicas, into a space of `shape`. What they do not reach there moves nowhere.
std::optional<Moves> inverse(const Moves& moves, Shape shape);
// Gives registers whatever the digits do not reach of `shape`.
std::optional<Layout> completed(const Layout& layout, Shape shape);

// Steps to the next point of a box, the last dimension fastest. False after the last point.
bool next_point(std::span<int64_t> point, Shape extents);

class Subscripts {
 public:
  // One subscript's values. An iteration's is at the sum of its indices times `weights`.
  struct Table {
    Coordinates weights;
    std::vector<int64_t> values;
    bool operator==(const Table&) const = default;
  };

  Subscripts(Shape extents, Shape shape, std::vector<Table> tables);
  // Those of a loop that has the tile's shape and indexes it plainly.
  static Subscripts plain(Shape shape);

  [[nodiscard]] Shape extents() const { return extents_; }
  [[nodiscard]] Shape shape() const { return shape_; }
  // False if the iteration names nothing within the tile.
  bool find(Shape iteration, Coordinates& element) const;
  // The row-major number of each iteration's element, or -1.
  [[nodiscard]] std::vector<int64_t> elements() const;

  [[nodiscard]] bool follow(int loop_dim) const;
  // The loop's dimension for each of the tile's, if each subscript is an index that runs through all of it.
  [[nodiscard]] std::optional<DimMap> as_projection() const;
  [[nodiscard]] std::optional<Moves> as_moves() const;
  // Whether no two iterations name one element.
  [[nodiscard]] bool are_distinct() const;
  // For those: the iteration that names each element.
  [[nodiscard]] Subscripts inverse() const;

  bool operator==(const Subscripts&) const = default;

 private:
  Coordinates extents_;
  Coordinates shape_;
  std::vector<Table> tables_;
};

}  // namespace tlc
