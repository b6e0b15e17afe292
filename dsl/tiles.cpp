// Tiles, variables, their elements and their slices.
#include "dsl/composition.h"
#include "dsl/nibbles.h"

namespace tl {

using namespace detail;

namespace {

void write(std::vector<Handle> target, const Operand& value, SourceLocation where) {
  Builder& builder = Builder::current(where);
  if (target.front()->refuses_floats && is_float(value.node()->dtype) && !value.node()->literal) {
    fail(where,
         fmt::format("this variable is {}, the type of the C++ number that it started from, and would lose "
                     "the fraction of an {}; start it from 0.0, or cast the value",
                     describe(target.front()->dtype), describe(value.node()->dtype)));
  }
  target.insert(target.begin(), as(target.front()->dtype, value.node(), where));
  const SmallVector<Value> values = builder.values(where, target);
  builder.statement<tile::StoreOp>(where, values[0], values[1], ValueRange(values).drop_front(2));
}

Buffer allocate_tile(tile::Space space, DType dtype, const std::vector<int64_t>& shape,
                     const std::string& name, SourceLocation where) {
  if (!has_4_bits(dtype)) return Buffer(allocate(space, dtype, shape, name, where));
  return unpacked(dtype, Buffer(allocate(space, u8, halved(shape, dtype, where), name, where)), where);
}

// The verifier does this for any other buffer.
void demand_subscripts(const Buffer& view, size_t count, SourceLocation where) {
  if (count != view.shape().size())
    fail(where,
         fmt::format("{} takes {} subscripts, not {}", label(view, where), view.shape().size(), count));
}

}  // namespace

Handle detail::allocate(tile::Space space, DType dtype, const std::vector<int64_t>& shape,
                        const std::string& name, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const auto type =
      builder.checked<tile::BufferType>(where, ArrayRef(shape), builder.element_type(dtype), space);
  const auto node =
      Builder::bind(dtype, where, builder.declaration<tile::AllocOp>(where, type, name), builder.scope());
  node->shape = shape;
  return node;
}

Handle detail::load(std::vector<Handle> operands, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const DType dtype = operands.front()->dtype;
  const auto emit = [type = builder.scalar_type(dtype)](OpBuilder& ops, Location location,
                                                        ValueRange values) {
    return tile::LoadOp::create(ops, location, type, values.front(), values.drop_front()).getResult();
  };
  if (builder.scope()->kind == Scope::Kind::program)
    fail(where, "an element can be read or written only in a kernel; call grid first");
  return builder.defer(dtype, where, std::move(operands), emit, false);
}

Var::Var(DType dtype, const Operand& value, SourceLocation where)
    : variable_(allocate(tile::Space::Variable, dtype, {},
                         Builder::current(where).variable_name(where, "Var", "variable"), where)) {
  write({variable_}, value, where);
}
Var::Var(const Expr& value, SourceLocation where) : Var(value.dtype(), {value, where}, where) {
  const Node& first = *value.node();
  const bool is_copy_of_such = first.operands.size() == 1 && first.operands.front()->refuses_floats;
  variable_->refuses_floats = (first.literal && !is_float(first.dtype)) || is_copy_of_such;
}
DType Var::dtype() const { return variable_->dtype; }
Expr::Expr(const Var& variable, SourceLocation where)
    : node_(load({variable.variable_}, where.line() != 0 ? where : variable.variable_->where)) {}

const std::vector<Handle>& detail::place_of(const Node& element) {
  if (element.unwritable != nullptr) fail(element.where, element.unwritable);
  return element.operands;
}

void detail::store(const Handle& element, const Operand& value) {
  write(place_of(*element), value, element->where);
}

Range block(const Operand& index, Extent size) {
  const Operand first(Expr(as_index(index, "a block index")), index.where());
  return {{first * size.value, index.where()}, size.value};
}

DType Buffer::dtype() const { return node_->dtype; }
const std::vector<int64_t>& Buffer::shape() const { return node_->shape; }

Expr Buffer::extent(size_t dim, SourceLocation where) const {
  if (dim >= shape().size()) fail(where, fmt::format("{} has no dimension {}", label(*this, where), dim));
  if (shape()[dim] != kDynamic) return cast(i64, {shape()[dim], where});
  auto tensor = node_->value ? node_->value.getDefiningOp<tile::TensorOp>() : nullptr;
  if (!tensor)
    fail(where, fmt::format("the extent of {} is known only for a whole tensor", label(*this, where)));
  const auto before =
      std::ranges::count(shape().begin(), shape().begin() + static_cast<int64_t>(dim), kDynamic);
  return Expr(Builder::bind(i64, where, tensor.getExtents()[before], node_->scope));
}

Element Buffer::element(const std::vector<Operand>& indices, SourceLocation where) const {
  if (indices.empty() && !shape().empty())
    fail(where, fmt::format("an element of {} needs indices", label(*this, where)));
  if (!indices.empty()) where = indices.front().where();
  std::vector<Handle> operands = {node_};
  for (const Operand& index : indices) operands.push_back(as_index(index, "an index"));
  if (!is_view(*this)) return Element(load(std::move(operands), where));
  demand_subscripts(*this, indices.size(), where);
  Index wide;
  for (const Handle& index : llvm::drop_begin(operands)) wide.emplace_back(Expr(index), where);
  return node_->mapping->element(wide);
}

Buffer Buffer::slice(const std::vector<Subscript>& subscripts) const {
  if (subscripts.empty()) fail(node_->where, "a slice of this needs subscripts");
  const SourceLocation where = subscripts.front().offset.where();
  Builder& builder = Builder::current(where);
  std::vector<Handle> operands = {node_};
  std::vector<int64_t> sizes;
  std::vector<Subscript> sized;
  for (const Subscript& subscript : subscripts) {
    const size_t dim = sizes.size();
    // The verifier reports a subscript too many.
    const int64_t whole = dim < shape().size() ? shape()[dim] : 1;
    if (subscript.is_range && !subscript.size && whole == kDynamic) {
      fail(where, fmt::format(
                      "`all` needs a constant extent, and dimension {} of '{}' is bound at launch; use block "
                      "or range",
                      dim, name_of(*this, where)));
    }
    const int64_t size = subscript.is_range ? subscript.size.value_or(whole) : 0;
    if (subscript.is_range && size < 1)
      fail(where, fmt::format("the size of a slice must be positive, not {}", size));
    sizes.push_back(size);
    operands.push_back(as_index({Expr(subscript.offset.node()), where}, "an index"));
    const Operand offset(Expr(operands.back()), where);
    sized.push_back(subscript.is_range ? Subscript(Range(offset, size)) : Subscript(offset));
  }
  std::vector<int64_t> kept = sizes;
  std::erase(kept, 0);
  if (is_view(*this)) {
    demand_subscripts(*this, subscripts.size(), where);
    if (kept.empty()) fail(where, "a slice needs a range among its subscripts");
    return slice_view(*this, sized, std::move(kept), where);
  }
  const auto emit = [sizes](OpBuilder& ops, Location location, ValueRange values) {
    return tile::SliceOp::create(ops, location, values.front(), values.drop_front(), sizes).getResult();
  };
  const auto node = builder.defer(dtype(), where, std::move(operands), emit, false);
  node->shape = std::move(kept);
  return Buffer(node);
}

Buffer alloc_shared(DType dtype, const TileShape& shape, const std::string& name, SourceLocation where) {
  const std::string chosen =
      name.empty() ? Builder::current(where).variable_name(where, "alloc_shared", "shared") : name;
  return allocate_tile(tile::Space::Shared, dtype, shape.extents, chosen, where);
}

Buffer alloc_fragment(DType dtype, const TileShape& shape, const std::string& name, SourceLocation where) {
  const std::string chosen =
      name.empty() ? Builder::current(where).variable_name(where, "alloc_fragment", "fragment") : name;
  return allocate_tile(tile::Space::Fragment, dtype, shape.extents, chosen, where);
}

}  // namespace tl
