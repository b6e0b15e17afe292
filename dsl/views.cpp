#include <numeric>

#include "dsl/composition.h"
#include "dsl/nibbles.h"
#include "tl/dsl/algorithms.h"
#include "tl/dsl/math.h"

namespace tl {
using namespace detail;
namespace {

std::vector<int> identity(size_t rank) {
  std::vector<int> dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

std::vector<int> last_two_swapped(size_t rank) {
  std::vector<int> dims = identity(rank);
  std::swap(dims[rank - 1], dims[rank - 2]);
  return dims;
}

template <class T>
std::vector<T> reordered(const std::vector<T>& items, const std::vector<int>& dims) {
  std::vector<T> result;
  result.reserve(dims.size());
  for (const int dim : dims) result.push_back(items[dim]);
  return result;
}

// The element of `to` that has the same place in row-major order. Dimensions are taken in the smallest groups
// of equal size, so that one which both shapes have keeps its plain index.
Index reshaped_index(const Index& index, const std::vector<int64_t>& from, const std::vector<int64_t>& to) {
  const SourceLocation where = index.front().where();
  Index result(to.size(), {0, where});
  for (size_t next = 0, end = 0; next < from.size();) {
    const size_t first = end;
    Operand place = index[next];
    int64_t taken = from[next++];
    for (int64_t given = 1; given != taken;) {
      if (given < taken) {
        given *= to[end++];
        continue;
      }
      place = {index[next] + place * from[next], where};
      taken *= from[next++];
    }
    for (size_t dim = end; dim-- > first; taken /= to[dim]) {
      if (to[dim] == 1) continue;
      result[dim] = to[dim] == taken ? place : Operand(place % to[dim], where);
      place = {place / to[dim], where};
    }
  }
  return result;
}

// A slice of a permutation is a permutation of a slice.
Buffer slice_permutation(const Mapping& mapping, const Buffer& base, const std::vector<Subscript>& subscripts,
                         SourceLocation where) {
  std::vector<int> kept;
  for (const auto [subscript, dim] : llvm::zip_equal(subscripts, mapping.dims))
    if (subscript.is_range) kept.push_back(dim);
  std::vector<int> dims;
  for (const int dim : kept)
    dims.push_back(static_cast<int>(llvm::count_if(kept, [&](int other) { return other < dim; })));
  return base.slice(reordered(subscripts, inverse(mapping.dims))).permuted(dims, where);
}

}  // namespace

std::vector<int> detail::inverse(const std::vector<int>& dims) {
  std::vector<int> back(dims.size());
  for (const auto [place, dim] : llvm::enumerate(dims)) back[dim] = static_cast<int>(place);
  return back;
}

Value detail::value_of(const Buffer& buffer, SourceLocation where) {
  if (is_view(buffer))
    fail(where, fmt::format("this needs a whole tile of its own, and {} is a view", label(buffer, where)));
  return Builder::current(where).values(where, buffer.node()).front();
}

Value detail::root_of(const Buffer& buffer, SourceLocation where) {
  if (!is_view(buffer)) return tile::root_of(value_of(buffer, where));
  const std::optional<Buffer>& base = buffer.node()->mapping->base;
  return base ? root_of(*base, where) : nullptr;
}

Buffer detail::make_view(DType dtype, std::vector<int64_t> shape, Mapping mapping, SourceLocation where) {
  return Buffer(std::make_shared<Node>(Node{.dtype = dtype,
                                            .shape = std::move(shape),
                                            .where = where,
                                            .mapping = std::make_shared<Mapping>(std::move(mapping))}));
}

Element detail::read_only(const Expr& value, const char* reason, SourceLocation where) {
  const auto pass_on = [](OpBuilder&, Location, ValueRange values) { return values.front(); };
  const auto node = Builder::current(where).defer(value.dtype(), where,
                                                  {as(value.dtype(), value.node(), where)}, pass_on, false);
  node->unwritable = reason;
  return Element(node);
}

Buffer detail::slice_view(const Buffer& view, const std::vector<Subscript>& subscripts,
                          std::vector<int64_t> shape, SourceLocation where) {
  const Mapping& mapping = *view.node()->mapping;
  if (mapping.base && !mapping.dims.empty())
    return slice_permutation(mapping, *mapping.base, subscripts, where);
  if (const std::optional<Buffer> packed = slice_of_whole_bytes(view, subscripts, where)) return *packed;
  const auto element = [=](const Index& index) {
    Index moved;
    const auto* next = index.data();
    for (const Subscript& subscript : subscripts)
      moved.push_back(subscript.is_range ? Operand(*next++ + subscript.offset, index.front().where())
                                         : subscript.offset);
    return view.element(moved);
  };
  return make_view(view.dtype(), std::move(shape), {.element = element, .base = view}, where);
}

std::optional<Buffer> detail::transpose_of(const Buffer& buffer) {
  const size_t rank = buffer.shape().size();
  if (!is_view(buffer) || rank < 2 || buffer.node()->mapping->dims != last_two_swapped(rank))
    return std::nullopt;
  return buffer.node()->mapping->base;
}

Buffer Buffer::permuted(const std::vector<int>& dims, SourceLocation where) const {
  if (!std::ranges::is_permutation(dims, identity(shape().size())))
    fail(where,
         fmt::format("[{}] is no order of the dimensions of {}", fmt::join(dims, ", "), label(*this, where)));
  if (std::ranges::is_sorted(dims)) return *this;
  if (const Mapping* inner = node_->mapping.get(); inner != nullptr && inner->base && !inner->dims.empty())
    return inner->base->permuted(reordered(inner->dims, dims), where);
  const auto element = [base = *this, back = inverse(dims)](const Index& index) {
    return base.element(reordered(index, back));
  };
  return make_view(dtype(), reordered(shape(), dims), {.element = element, .base = *this, .dims = dims},
                   where);
}

Buffer Buffer::transposed(SourceLocation where) const {
  if (shape().size() < 2) fail(where, "transpose needs two dimensions, not " + label(*this, where));
  return permuted(last_two_swapped(shape().size()), where);
}

Buffer Buffer::reshaped(const TileShape& shape, SourceLocation where) const {
  demand_constant_shape("reshape", *this, where);
  const std::vector<int64_t>& extents = shape.extents;
  if (extents == this->shape()) return *this;
  Builder& builder = Builder::current(where);
  if (builder
          .checked<tile::BufferType>(where, ArrayRef(extents), builder.element_type(u8), tile::Space::Shared)
          .elements() != mlir::ShapedType::getNumElements(this->shape()))
    fail(where, fmt::format("cannot reshape {} to [{}]: they differ in size", label(*this, where),
                            fmt::join(extents, ", ")));
  const auto element = [base = *this, extents](const Index& index) {
    return base.element(reshaped_index(index, extents, base.shape()));
  };
  return make_view(dtype(), extents, {.element = element, .base = *this}, where);
}

Buffer computed(DType dtype, const std::vector<int64_t>& shape, std::function<Expr(const Index&)> function,
                SourceLocation where) {
  Builder& builder = Builder::current(where);
  builder.checked<tile::BufferType>(where, ArrayRef(shape), builder.element_type(dtype), tile::Space::Shared);
  const auto element = [dtype, function = std::move(function), where](const Index& index) {
    return read_only(Expr(as(dtype, function(index).node(), where)), "a computed tile cannot be written",
                     index.front().where());
  };
  return make_view(dtype, shape, {.element = element}, where);
}

void permute(const Buffer& source, const Buffer& destination, const std::vector<int>& dims,
             SourceLocation where) {
  demand_box("permute", source, where);
  demand_shape("permute", destination, source.permuted(dims, where).shape(), where);
  copy(source, destination.permuted(inverse(dims), where), where);
}

void transpose(const Buffer& source, const Buffer& destination, SourceLocation where) {
  demand_box("transpose", source, where);
  demand_shape("transpose", destination, source.transposed(where).shape(), where);
  copy(source, destination.transposed(where), where);
}

// A loop of a tile's own shape finds a fragment in its registers, and is seen to write all of a destination.
void reshape(const Buffer& source, const Buffer& destination, SourceLocation where) {
  demand_box("reshape", source, where);
  demand_box("reshape", destination, where);
  const Buffer in_shape = source.reshaped(destination.shape(), where);
  if (const Value root = root_of(destination, where);
      root && tile::space_of(root) == tile::Space::Global && !has_4_bits(destination.dtype()))
    copy(source, destination.reshaped(source.shape(), where), where);
  else
    copy(in_shape, destination, where);
}

}  // namespace tl
