// Tiles, variables, subscripts, and the statements that read and write them.
#include "dsl/typing.h"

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

void reduce(tile::Reduction kind, const Buffer& source, const Buffer& destination, int axis,
            ReduceOptions options, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values = builder.values(where, {source.node(), destination.node()});
  builder.statement<tile::ReduceOp>(where, kind, values[0], values[1], static_cast<uint64_t>(axis),
                                    !options.clear);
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

void detail::store(const Handle& element, const Operand& value) {
  write(element->operands, value, element->where);
}

Range block(const Operand& index, Extent size) {
  const Operand first(Expr(as_index(index, "a block index")), index.where());
  return {{first * size.value, index.where()}, size.value};
}

DType Buffer::dtype() const { return node_->dtype; }
const std::vector<int64_t>& Buffer::shape() const { return node_->shape; }

Element Buffer::element(const std::vector<Operand>& indices) const {
  if (indices.empty()) fail(node_->where, "an element of this needs indices");
  std::vector<Handle> operands = {node_};
  for (const Operand& index : indices) operands.push_back(as_index(index, "an index"));
  return Element(load(std::move(operands), indices.front().where()));
}

Buffer Buffer::slice(const std::vector<Subscript>& subscripts) const {
  if (subscripts.empty()) fail(node_->where, "a slice of this needs subscripts");
  const SourceLocation where = subscripts.front().offset.where();
  Builder& builder = Builder::current(where);
  std::vector<Handle> operands = {node_};
  std::vector<int64_t> sizes;
  for (const Subscript& subscript : subscripts) {
    const size_t dim = sizes.size();
    // The verifier reports a subscript too many.
    const int64_t whole = dim < shape().size() ? shape()[dim] : 1;
    if (subscript.is_range && !subscript.size && whole == kDynamic) {
      fail(where, fmt::format(
                      "`all` needs a constant extent, and dimension {} of '{}' is bound at launch; use block "
                      "or range",
                      dim, tile::name_of(builder.values(where, node_).front())));
    }
    const int64_t size = subscript.is_range ? subscript.size.value_or(whole) : 0;
    if (subscript.is_range && size < 1)
      fail(where, fmt::format("the size of a slice must be positive, not {}", size));
    sizes.push_back(size);
    operands.push_back(as_index({Expr(subscript.offset.node()), where}, "an index"));
  }
  const auto emit = [sizes](OpBuilder& ops, Location location, ValueRange values) {
    return tile::SliceOp::create(ops, location, values.front(), values.drop_front(), sizes).getResult();
  };
  const auto node = builder.defer(dtype(), where, std::move(operands), emit, false);
  std::erase(sizes, 0);
  node->shape = std::move(sizes);
  return Buffer(node);
}

Buffer alloc_shared(DType dtype, const TileShape& shape, const std::string& name, SourceLocation where) {
  const std::string chosen =
      name.empty() ? Builder::current(where).variable_name(where, "alloc_shared", "shared") : name;
  return Buffer(allocate(tile::Space::Shared, dtype, shape.extents, chosen, where));
}

Buffer alloc_fragment(DType dtype, const TileShape& shape, const std::string& name, SourceLocation where) {
  const std::string chosen =
      name.empty() ? Builder::current(where).variable_name(where, "alloc_fragment", "fragment") : name;
  return Buffer(allocate(tile::Space::Fragment, dtype, shape.extents, chosen, where));
}

void copy(const Buffer& source, const Buffer& destination, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values = builder.values(where, {source.node(), destination.node()});
  builder.statement<tile::CopyOp>(where, values[0], values[1]);
}

void fill(const Buffer& buffer, const Operand& value, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values =
      builder.values(where, {as(buffer.dtype(), value.node(), where), buffer.node()});
  builder.statement<tile::FillOp>(where, values[0], values[1]);
}

void clear(const Buffer& buffer, SourceLocation where) { fill(buffer, 0, where); }

void gemm(const Buffer& a, const Buffer& b, const Buffer& c, const GemmOptions& options,
          SourceLocation where) {
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values = builder.values(where, {a.node(), b.node(), c.node()});
  tile::WarpPolicyAttr policy;
  if (options.policy)
    policy = tile::WarpPolicyAttr::get(builder.context(), static_cast<tile::WarpPolicy>(*options.policy));
  builder.statement<tile::GemmOp>(where, values[0], values[1], values[2], options.transpose_a,
                                  options.transpose_b, options.clear, options.tf32, policy, nullptr, nullptr);
}

void reduce_sum(const Buffer& source, const Buffer& destination, int axis, ReduceOptions options,
                SourceLocation where) {
  reduce(tile::Reduction::Sum, source, destination, axis, options, where);
}
void reduce_max(const Buffer& source, const Buffer& destination, int axis, ReduceOptions options,
                SourceLocation where) {
  reduce(tile::Reduction::Max, source, destination, axis, options, where);
}
void reduce_min(const Buffer& source, const Buffer& destination, int axis, ReduceOptions options,
                SourceLocation where) {
  reduce(tile::Reduction::Min, source, destination, axis, options, where);
}
void reduce_abssum(const Buffer& source, const Buffer& destination, int axis, ReduceOptions options,
                   SourceLocation where) {
  reduce(tile::Reduction::AbsSum, source, destination, axis, options, where);
}
void reduce_absmax(const Buffer& source, const Buffer& destination, int axis, ReduceOptions options,
                   SourceLocation where) {
  reduce(tile::Reduction::AbsMax, source, destination, axis, options, where);
}

}  // namespace tl
