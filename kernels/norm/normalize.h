// The normalisation of rows, which layer_norm and group_norm each find in x in their own way.
#pragma once

#include <functional>

#include "tl/kernels/norm.h"

namespace tl::kernels {

using Index = std::vector<Operand>;

// x as `count` rows, each of `lines` lines of `width` elements.
struct Rows {
  struct Place {
    Index element;  // of x and y; outside them if the row, line or column is past its end
    Index weight;   // of gamma and beta
  };

  Buffer x, gamma, beta, y;
  Expr count, lines, width;
  std::function<Place(const Expr& row, const Expr& line, const Expr& column)> locate;
};

// Adds the argument eps, and the launches.
void normalize(Kernel& k, const Rows& rows, const NormTile& tile, GridOptions grid);

// The row-major digits of `position`. The first one has no upper limit.
Index digits_of(const Expr& position, const Index& extents);
Expr product_of(const Index& extents);

}  // namespace tl::kernels
