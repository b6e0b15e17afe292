// Layouts as values of the language.
#include "compiler/layout/shared_layouts.h"
#include "dsl/typing.h"

namespace tl {

using namespace detail;

namespace {

tile::BufferType shared_tile_type(const Buffer& buffer, SourceLocation where) {
  const Value value = Builder::current(where).values(where, buffer.node()).front();
  if (tile::space_of(value) != tile::Space::Shared) {
    fail(where, fmt::format("this is a layout for a shared tile, and '{}' is {}", tile::name_of(value),
                            tile::describe(value.getType())));
  }
  return tile::buffer_type(value);
}

const tlc::Layout& value_of(const TileLayout& layout, SourceLocation where) {
  if (!layout.value)
    fail(where, "the layout is empty; make one with make_swizzled_layout, make_linear_layout or make_layout");
  return layout.value->layout;
}

const tlc::Digits& digits_of(const TileLayout& layout, SourceLocation where) {
  if (value_of(layout, where).swizzle() != 0) fail(where, "a swizzled layout has no offsets in elements");
  return layout.value->layout.digits(tlc::Axis::Offset);
}

Operand at(SourceLocation where, const Expr& value) { return {value, where}; }

}  // namespace

TileLayout make_swizzled_layout(const Buffer& tile, SourceLocation where) {
  const auto type = shared_tile_type(tile, where);
  return {std::make_shared<LayoutValue>(
      LayoutValue{swizzled_layout(tile.shape(), type.element_bytes(), type.rank() - 1)})};
}

TileLayout make_linear_layout(const Buffer& tile, SourceLocation where) {
  const auto type = shared_tile_type(tile, where);
  return {std::make_shared<LayoutValue>(LayoutValue{linear_layout(tile.shape(), type.rank() - 1)})};
}

void annotate_layout(const Buffer& tile, const TileLayout& layout, SourceLocation where) {
  Builder& builder = Builder::current(where);
  builder.declaration<tile::AnnotateLayoutOp>(
      where, builder.values(where, tile.node()).front(),
      tile::LayoutAttr::get(builder.context(), value_of(layout, where)));
}

TileLayout make_layout(const std::vector<Digit>& digits, SourceLocation where) {
  constexpr int kMaxRank = 8;
  constexpr int64_t kMaxElements = int64_t{1} << 20;
  tlc::Digits offsets;
  std::vector<int64_t> shape(1, 1);
  int64_t elements = 1;
  for (const auto& [extent, dim, stride] : digits) {
    if (dim < 0 || dim >= kMaxRank || extent < 1 || stride < 1 || stride > kMaxElements ||
        extent > kMaxElements / elements) {
      fail(where,
           fmt::format(
               "{{{}, {}, {}}} is no digit of a layout, which has up to {} dimensions and {} elements, "
               "and positive extents and strides",
               extent, dim, stride, kMaxRank, kMaxElements));
    }
    elements *= extent;
    shape.resize(std::max<size_t>(shape.size(), dim + 1), 1);
    shape[dim] *= extent;
    offsets.push_back({extent, dim, stride});
  }
  const tlc::Layout layout = tlc::Layout::shared(offsets);
  if (const std::optional<std::string> fault = layout.fault(shape))
    fail(where, "these digits make no layout: " + *fault);
  return {std::make_shared<LayoutValue>(LayoutValue{layout})};
}

Expr TileLayout::offset(const std::vector<Operand>& indices, SourceLocation where) const {
  std::optional<Expr> sum = cast(i64, {0, where});
  int64_t place = 1;
  for (const tlc::Digit& digit : digits_of(*this, where)) {
    if (digit.dim >= std::ssize(indices))
      fail(where, fmt::format("the layout has a dimension {}, and so needs more than {} indices", digit.dim,
                              indices.size()));
    const Expr quotient = at(where, Expr(as_index(indices[digit.dim], "an index"))) / digit.stride;
    sum.emplace(at(where, *sum) + at(where, at(where, quotient) % digit.extent) * place);
    place *= digit.extent;
  }
  return *sum;
}

Expr TileLayout::index(const Operand& offset, int dim) const {
  const SourceLocation where = offset.where();
  std::optional<Expr> sum = cast(i64, {0, where});
  int64_t place = 1;
  for (const tlc::Digit& digit : digits_of(*this, where)) {
    if (digit.dim == dim) {
      const Expr quotient = at(where, Expr(as_index(offset, "an offset"))) / place;
      sum.emplace(at(where, *sum) + at(where, at(where, quotient) % digit.extent) * digit.stride);
    }
    place *= digit.extent;
  }
  return *sum;
}

}  // namespace tl
