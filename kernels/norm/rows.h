// The rows of a norm, which each program finds in x in its own way, and the tile that a grid point has of
// them.
#pragma once

#include <functional>

#include "tl/kernels/norm.h"

namespace tl::kernels {

using Index = std::vector<Operand>;

// x as `count` rows, each of `lines` lines of `width` elements.
struct Rows {
  struct Place {
    Index element;  // of x; outside it if the row, line or column is past its end
    Index weight;   // of gamma and beta
  };

  Expr count, lines, width;
  std::function<Place(const Expr& row, const Expr& line, const Expr& column)> locate;
};

// One element of a tile.
struct Spot : Rows::Place {
  Expr row;  // of the tile
  Index held;
  Expr has_line, has_column;  // whether the row reaches that far
};

// A row that is longer than the tile has several parts, which the tile holds in turn.
struct Tiling {
  [[nodiscard]] Expr row_tiles() const { return ceildiv(rows.count, tile.rows); }
  [[nodiscard]] Expr parts() const {
    return ceildiv(rows.lines, tile.lines) * ceildiv(rows.width, tile.columns);
  }
  [[nodiscard]] Expr share() const { return 1 / cast(f32, rows.lines * rows.width); }

  [[nodiscard]] Buffer fragment(DType dtype, const std::string& name) const {
    return alloc_fragment(dtype, {tile.rows, tile.lines, tile.columns}, name);
  }
  [[nodiscard]] Buffer for_each_row(const std::string& name) const {
    return alloc_fragment(f32, {tile.rows}, name);
  }

  // A parallel loop over one part of the rows of tile `m`.
  void each(const Expr& m, const Expr& part, const std::function<void(const Spot&)>& body) const {
    const Expr across = max(ceildiv(rows.width, tile.columns), 1);
    for (auto [r, i, j] : parallel(tile.rows, tile.lines, tile.columns)) {
      const Expr line = part / across * tile.lines + i;
      const Expr column = part % across * tile.columns + j;
      body({rows.locate(m * tile.rows + r, line, column),
            r,
            {r, i, j},
            line < rows.lines,
            column < rows.width});
    }
  }

  Rows rows;
  NormTile tile;
  GridOptions grid;
};

// The row-major digits of `position`. The first one has no upper limit.
inline Index digits_of(const Expr& position, const Index& extents) {
  if (extents.size() < 2) return Index(extents.size(), position);
  const Expr last = max(extents.back(), 1);
  Index digits = digits_of(position / last, {extents.begin(), extents.end() - 1});
  digits.emplace_back(position % last);
  return digits;
}

inline Expr product_of(const Index& extents) {
  return extents.empty() ? Expr(1) : product_of({extents.begin(), extents.end() - 1}) * extents.back();
}

}  // namespace tl::kernels
