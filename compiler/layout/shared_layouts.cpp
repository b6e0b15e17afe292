#include "compiler/layout/shared_layouts.h"

namespace tlc {
namespace {

int64_t line_count(Shape shape, int inner_dim) {
  int64_t lines = 1;
  for (int dim = 0; dim < std::ssize(shape); ++dim)
    if (dim != inner_dim) lines *= shape[dim];
  return lines;
}

Layout panel_layout(Shape shape, int inner_dim, int64_t width, int swizzle) {
  Digits digits = {{width, inner_dim, 1}};
  for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim)
    if (dim != inner_dim) digits.push_back({shape[dim], dim, 1});
  digits.push_back({shape[inner_dim] / width, inner_dim, width});
  return Layout::shared(digits, swizzle);
}

}  // namespace

Layout linear_layout(Shape shape, int inner_dim) {
  return panel_layout(shape, inner_dim, shape[inner_dim], 0);
}

Layout swizzled_layout(Shape shape, int element_bytes, int inner_dim, int64_t grain) {
  // The swizzle repeats every 8 lines, and each panel must start on a repeat.
  if (line_count(shape, inner_dim) % 8 == 0) {
    for (const int span : {128, 64, 32}) {
      const int64_t width = span / element_bytes;
      if (shape[inner_dim] % width == 0 && grain % width == 0)
        return panel_layout(shape, inner_dim, width, span);
    }
  }
  return linear_layout(shape, inner_dim);
}

std::optional<Panels> as_panels(const Layout& layout, Shape shape, int element_bytes) {
  for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim) {
    const int64_t lines = line_count(shape, dim);
    const int64_t width = layout.swizzle() == 0 ? shape[dim] : layout.swizzle() / element_bytes;
    if (shape[dim] % width != 0 || (layout.swizzle() != 0 && lines % 8 != 0)) continue;
    if (layout == panel_layout(shape, dim, width, layout.swizzle())) return Panels{dim, width, lines};
  }
  return std::nullopt;
}

}  // namespace tlc
