#include "kernels/norm/block.h"

#include <algorithm>

namespace tl::kernels {

Parts::Parts(const Rows& rows, const NormTile& tile)
    : rows(rows),
      tile(tile),
      across(max(ceildiv(rows.width, tile.columns), 1)),
      count(ceildiv(rows.lines, tile.lines) * ceildiv(rows.width, tile.columns)),
      blocks_of_rows(ceildiv(rows.count, tile.rows)) {}

Block::Block(const Parts& parts, const Expr& index, const Expr& begin, const Expr& end)
    : first_row(index * parts.tile.rows),
      sum(alloc_fragment(f32, {parts.tile.rows}, "sum")),
      squares(alloc_fragment(f32, {parts.tile.rows}, "squares")),
      parts_(parts),
      rows_(parts.rows),
      tile_(parts.tile),
      begin_(begin),
      end_(end),
      share_(1 / cast(f32, rows_.lines * rows_.width)),
      centre_(alloc_fragment(f32, {tile_.rows}, "centre")),
      x_((tile_.in_registers ? alloc_fragment : alloc_shared)(
          rows_.x.dtype(), {tile_.rows, tile_.lines, tile_.columns}, "x_tile", SourceLocation::current())),
      loaded_(i64, begin) {
  if (!tile_.in_registers) annotate_layout(x_, make_linear_layout(x_));
  load(begin);
  // The first centre is the median of three elements. It follows any offset, ignores an outlier, and is exact
  // for a constant row.
  for (const Expr r : parallel(tile_.rows)) {
    const auto sample = [&](const Expr& line, const Expr& column) {
      return Expr(rows_.x.element(rows_.locate(first_row + r, line, column).element));
    };
    const Expr a = sample(0, 0);
    const Expr b = sample(rows_.lines - 1, rows_.width - 1);
    centre_(r) = clamp(sample(rows_.lines / 2, rows_.width / 2), min(a, b), max(a, b));
  }
  add_up(begin, {.clear = true});
  for (const Expr part : serial(begin + 1, end)) {
    load(part);
    add_up(part, {.clear = false});
  }
}

void Block::sum_again(const Expr& begin, const Expr& end) {
  clear(sum);
  clear(squares);
  for (const Expr done : serial(max(end - begin, 1))) {
    need(begin + done);
    add_up(begin + done, {.clear = false});
  }
}

Expr Block::is_off_centre() const {
  auto is_off = alloc_fragment(i32, {tile_.rows}, "is_off");
  auto any = alloc_fragment(i32, {1}, "any_is_off");
  for (const Expr r : parallel(tile_.rows)) is_off(r) = !(shift(r) * shift(r) <= 15 * variance(r));
  if (tile_.rows == 1) return is_off(0) != 0;
  reduce_max(is_off, any, 0);
  return any(0) != 0;
}

void Block::centre_on_mean() const {
  for (const Expr r : parallel(tile_.rows)) centre_(r) += shift(r);
}

void Block::store(const Expr& eps) {
  auto scale = alloc_fragment(f32, {tile_.rows}, "scale");
  for (const Expr r : parallel(tile_.rows))
    scale(r) = rsqrt(if_then_else(variance(r) < 0, 0, variance(r)) + eps);
  centre_on_mean();
  // The way back starts with the part that is still loaded, and finds the others in the caches.
  for (const Expr done : serial(end_ - begin_ - 1)) {
    need(end_ - 1 - done);
    store_part(end_ - 1 - done, scale);
  }
  need(begin_);
  store_part(begin_, scale);
}

Rows::Place Block::place(const Expr& part, const Expr& r, const Expr& i, const Expr& j) const {
  return rows_.locate(first_row + r, part / parts_.across * tile_.lines + i,
                      part % parts_.across * tile_.columns + j);
}

// Goes through the tile, up to so many of its steps at a time.
void Block::in_steps(int64_t down, int64_t across, const Step& body) const {
  const auto along = [](int64_t extent, int64_t length, const auto& inner) {
    const int64_t rest = extent < 2 * length ? extent - std::min(extent, length) : extent % length;
    if (extent < 2 * length)
      inner(0, extent - rest);
    else
      for (const Expr index : serial(extent / length)) inner(index * length, length);
    if (rest > 0) inner(extent - rest, rest);
  };
  along(tile_.lines, down * tile_.lines / tile_.line_steps, [&](const Expr& line, int64_t lines) {
    along(tile_.columns, across * tile_.columns / tile_.column_steps,
          [&](const Expr& column, int64_t columns) { body(line, column, lines, columns); });
  });
}

void Block::load(const Expr& part) {
  for (auto [r, i, j] : parallel(tile_.rows, tile_.lines, tile_.columns))
    x_(r, i, j) = rows_.x.element(place(part, r, i, j).element);
  loaded_ = part;
}

void Block::need(const Expr& part) {
  when(loaded_ != part, [&] { load(part); });
}

void Block::add_up(const Expr& part, ReduceOptions options) const {
  const std::vector step = {tile_.rows, tile_.lines / tile_.line_steps, tile_.columns / tile_.column_steps};
  auto terms = alloc_fragment(f32, step, "terms");
  auto square_terms = alloc_fragment(f32, step, "square_terms");
  const Expr lines_left = rows_.lines - part / parts_.across * tile_.lines;
  const Expr columns_left = rows_.width - part % parts_.across * tile_.columns;
  const auto go_through = [&](bool is_whole) {
    in_steps(1, 1, [&](const Expr& line, const Expr& column, int64_t lines, int64_t columns) {
      for (auto [r, i, j] : parallel(tile_.rows, lines, columns)) {
        // Padding is zero, and so is its centre. As a factor, a column's part in that serves all its lines.
        const Expr centre = is_whole ? Expr(centre_(r)) : centre_(r) * cast(f32, line + i < lines_left);
        const Expr factor = is_whole ? Expr(1.0) : cast(f32, column + j < columns_left);
        const Expr deviation = fma(-centre, factor, cast(f32, x_(r, line + i, column + j)));
        terms(r, i, j) += deviation;
        square_terms(r, i, j) += deviation * deviation;
      }
    });
  };
  clear(terms);
  clear(square_terms);
  when(
      lines_left >= tile_.lines && columns_left >= tile_.columns, [&] { go_through(true); },
      [&] { go_through(false); });
  for (const auto& [from, to] : {std::pair(terms, sum), std::pair(square_terms, squares)}) {
    auto line_sums = alloc_fragment(f32, {step[0], step[1]}, "line_sums");
    reduce_sum(from, line_sums, 2);
    reduce_sum(line_sums, to, 1, options);
  }
}

// Several steps at a time keep several loads of gamma and beta in flight. Warps go to lines before rows, so a
// tile of several rows takes no more lines than it sums at a time.
void Block::store_part(const Expr& part, const Buffer& scale) const {
  const int64_t down = tile_.rows == 1 && tile_.column_steps == 1 ? 2 : 1;
  in_steps(down, 4, [&](const Expr& line, const Expr& column, int64_t lines, int64_t columns) {
    for (auto [r, i, j] : parallel(tile_.rows, lines, columns)) {
      const auto [element, weight] = place(part, r, line + i, column + j);
      const Expr deviation = x_(r, line + i, column + j) - centre_(r);
      rows_.y.element(element) =
          deviation * (scale(r) * rows_.gamma.element(weight)) + rows_.beta.element(weight);
    }
  });
}

}  // namespace tl::kernels
