// The shared-memory layouts that TMA and the tensor cores understand.
#pragma once

#include "compiler/layout/layout.h"

namespace tlc {

// Dense lines along `inner_dim`, with the other dimensions in row-major order.
Layout linear_layout(Shape shape, int inner_dim);

// Panels one swizzle span wide, each holding every line. The span is the widest that divides both the
// line and `grain` elements (if given); a tile that admits none gets the linear layout.
Layout swizzled_layout(Shape shape, int element_bytes, int inner_dim, int64_t grain = 0);

// A layout that one of the two functions above could have made.
struct Panels {
  int inner_dim;
  int64_t width;  // elements in a line of one panel
  int64_t lines;
};
std::optional<Panels> as_panels(const Layout& layout, Shape shape, int element_bytes);

// The multiple of bytes at which a tile in this layout must start for TMA and wgmma to find it.
inline int64_t shared_alignment(const Layout& layout) {
  return layout.swizzle() == 0 ? 128 : 8 * layout.swizzle();
}

}  // namespace tlc
