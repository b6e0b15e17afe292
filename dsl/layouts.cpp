// Layouts as values of the language.
#include "compiler/layout/shared_layouts.h"
#include "dsl/views.h"

namespace tl {

using namespace detail;

namespace {

tile::BufferType shared_tile_type(const Buffer& buffer, SourceLocation where) {
  const Value value = value_of(buffer, where);
  if (tile::space_of(value) != tile::Space::Shared) {
    fail(where, fmt::format("this is a layout for a shared tile, and '{}' is {}", tile::name_of(value),
                            tile::describe(value.getType())));
  }
  return tile::buffer_type(value);
}

const tlc::Layout& layout_of(const TileLayout& layout, SourceLocation where) {
  if (!layout.value)
    fail(where, "the layout is empty; make one with make_swizzled_layout, make_linear_layout or make_layout");
  return layout.value->layout;
}

const tlc::Digits& digits_of(const TileLayout& layout, SourceLocation where) {
  if (layout_of(layout, where).is_fragment()) fail(where, "the layout of a fragment has no offsets");
  if (layout_of(layout, where).swizzle() != 0) fail(where, "a swizzled layout has no offsets in elements");
  return layout.value->layout.digits(tlc::Axis::Offset);
}

Operand at(SourceLocation where, const Expr& value) { return {value, where}; }

// Checks digits one list at a time, and finds the shape that all of them cover.
class DigitReader {
 public:
  explicit DigitReader(SourceLocation where) : where_(where) {}

  tlc::Digits read(const std::vector<Digit>& given) {
    tlc::Digits digits;
    for (const auto& [extent, dim, stride] : given) {
      const bool is_replica = dim == tlc::Digit::kReplica && stride == 0;
      const bool moves = dim >= 0 && dim < tile::kMaxRank && stride >= 1 && stride <= tile::kMaxTileElements;
      if (!(is_replica || moves) || extent < 1 || extent > tile::kMaxTileElements / places_) {
        fail(where_,
             fmt::format(
                 "{{{}, {}, {}}} is no digit of a layout, which has up to {} dimensions and {} elements, "
                 "and positive extents and strides",
                 extent, dim, stride, tile::kMaxRank, tile::kMaxTileElements));
      }
      places_ *= extent;
      digits.push_back({extent, dim, stride});
      if (is_replica) continue;
      shape_.resize(std::max<size_t>(shape_.size(), dim + 1), 1);
      shape_[dim] *= extent;
    }
    return digits;
  }

  [[nodiscard]] TileLayout finish(const tlc::Layout& layout) const {
    if (const std::optional<std::string> fault = layout.fault(shape_))
      fail(where_, "these digits make no layout: " + *fault);
    return {std::make_shared<LayoutValue>(LayoutValue{layout})};
  }

 private:
  SourceLocation where_;
  std::vector<int64_t> shape_ = {1};
  int64_t places_ = 1;
};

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
      where, value_of(tile, where), tile::LayoutAttr::get(builder.context(), layout_of(layout, where)));
}

TileLayout make_layout(const std::vector<Digit>& digits, int swizzle, SourceLocation where) {
  DigitReader reader(where);
  return reader.finish(tlc::Layout::shared(reader.read(digits), swizzle));
}

TileLayout make_fragment_layout(const std::vector<Digit>& registers, const std::vector<Digit>& lanes,
                                const std::vector<Digit>& warps, SourceLocation where) {
  DigitReader reader(where);
  const tlc::Digits of_registers = reader.read(registers);
  const tlc::Digits of_lanes = reader.read(lanes);
  const tlc::Layout layout = tlc::Layout::fragment(of_registers, of_lanes, reader.read(warps));
  if (!layout.is_fragment()) fail(where, "these digits make no layout: the lane digits count 1 lane, not 32");
  return reader.finish(layout);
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
