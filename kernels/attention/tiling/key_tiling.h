// Cuts the keys of all sequences into tiles. Packed sequence b has the tiles from start / keys + b on, which
// leaves each enough.
#pragma once

#include "kernels/attention/tiling/operands.h"
#include "kernels/sequences.h"

namespace tl::kernels {

struct KeyTiling {
  [[nodiscard]] Expr count() const {
    return bounds ? sizes.key_rows / keys + sizes.bounds : ceildiv(sizes.key_rows, keys);
  }

  // The packed sequence that has a tile.
  [[nodiscard]] Expr owner(const Expr& index) const {
    return last_sequence(sizes.batches, [&](const Expr& b) { return bounds.value()(b) / keys + b <= index; });
  }

  // A tile's first key within sequence b, and the keys of that sequence, padding included.
  [[nodiscard]] std::pair<Expr, Expr> place(const Expr& index, const Expr& b) const {
    if (!bounds) return {index * keys, sizes.key_rows};
    const Rows rows = rows_of(*bounds, b, sizes.batches, sizes.key_rows);
    const Expr first_key = clamp(index - b - rows.start / keys, 0, sizes.key_rows) * keys;
    return {min(first_key, sizes.key_rows + keys), rows.count};
  }

  int64_t keys;  // of a tile
  AttentionSizes sizes;
  std::optional<Buffer> bounds;  // of packed sequences
};

}  // namespace tl::kernels
