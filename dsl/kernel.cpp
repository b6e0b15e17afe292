// The arguments and launches of a program.
#include "compiler/analysis/linear.h"
#include "dsl/composition.h"
#include "dsl/nibbles.h"
#include "tl/dsl/math.h"

namespace tl {

using namespace detail;

namespace {

// The builder of a Kernel, for a call that is about the whole program.
Builder& top_level(const std::shared_ptr<Builder>& builder, const char* call, SourceLocation where) {
  if (&Builder::current(where) != builder.get())
    fail(where, "this tl::Kernel is finished, or a later one is still being built");
  if (builder->in_control_flow())
    fail(where,
         fmt::format("{} concerns the whole program, and cannot stand in a staged loop or branch", call));
  return *builder;
}

Value host_value(Builder& builder, const Handle& node, const std::string& what, SourceLocation where) {
  if (node->scope->kind != Scope::Kind::program) {
    fail(where,
         what + " is computed before the launch, so it may use only sizes, scalar arguments and constants");
  }
  return builder.values(where, node).front();
}

Value host_index(Builder& builder, const Operand& operand, const std::string& what, SourceLocation where) {
  return host_value(builder, as_index({Expr(operand.node()), where}, what), what, where);
}

Buffer declare_tensor(const std::shared_ptr<Builder>& owner, tile::TensorUse use, const std::string& name,
                      DType dtype, std::vector<Operand> extents, TensorOptions options,
                      SourceLocation where) {
  Builder& builder = top_level(owner, "a tensor", where);
  if (has_4_bits(dtype)) {
    const Operand last = extents.empty() ? Operand(1, where) : Operand(Expr(extents.back().node()), where);
    const Value extent = host_index(builder, last, fmt::format("an extent of '{}'", name), where);
    halved({mlir::getConstantIntValue(extent).value_or(0)}, dtype, where);
    if (!is_multiple(extent, 2)) {
      builder.host<tile::RequireOp>(where,
                                    builder.values(where, (Operand(last % 2, where) == 0).node()).front(),
                                    fmt::format("the last extent of '{}' must be even", name));
    }
    extents.back() = {last / 2, where};
    return unpacked(dtype, declare_tensor(owner, use, name, u8, std::move(extents), options, where), where);
  }
  std::vector<int64_t> shape;
  SmallVector<Value> dynamic;
  for (const Operand& extent : extents) {
    const Value value = host_index(builder, extent, fmt::format("an extent of '{}'", name), where);
    const std::optional<int64_t> constant = mlir::getConstantIntValue(value);
    if (constant && *constant < 0)
      fail(where, fmt::format("'{}' has the negative extent {}", name, *constant));
    shape.push_back(constant.value_or(mlir::ShapedType::kDynamic));
    if (!constant) dynamic.push_back(value);
  }
  const auto type = builder.checked<tile::BufferType>(where, ArrayRef(shape), builder.element_type(dtype),
                                                      tile::Space::Global);
  const auto node = Builder::bind(
      dtype, where, builder.host<tile::TensorOp>(where, type, name, use, dynamic, nullptr, nullptr, nullptr),
      builder.program_scope());
  std::ranges::replace(shape, mlir::ShapedType::kDynamic, Buffer::kDynamic);
  node->shape = std::move(shape);
  if (options.zeroed) builder.zeroed.emplace_back(Buffer(node), std::move(extents));
  return Buffer(node);
}

// The sides of a tile for each block that clears a tensor.
std::vector<int64_t> tile_to_clear(const std::vector<int64_t>& shape) {
  constexpr int64_t kElements = 4096;
  constexpr int64_t kUnknownWidth = 256;
  std::vector<int64_t> sides(shape.size());
  int64_t room = kElements;
  for (size_t dim = shape.size(); dim-- > 0; room /= sides[dim]) {
    const int64_t extent = shape[dim] != Buffer::kDynamic ? shape[dim] : dim > 0 ? kUnknownWidth : kElements;
    sides[dim] = std::min(room, static_cast<int64_t>(std::bit_ceil<uint64_t>(extent)));
  }
  return sides;
}

}  // namespace

Kernel::Kernel(const std::string& name, SourceLocation where) : builder_(Builder::start(name, where)) {}
Kernel::~Kernel() = default;

std::vector<Expr> Kernel::sizes(const std::vector<Size>& list) {
  const SourceLocation where = list.front().where;
  Builder& builder = top_level(builder_, "dims", where);
  std::vector<Expr> result;
  for (const Size& size : list) {
    const mlir::IntegerAttr example =
        size.example ? builder.attributes().getI64IntegerAttr(*size.example) : nullptr;
    const Value value = builder.host<tile::SizeOp>(where, builder.scalar_type(i64), size.name, example);
    result.emplace_back(Builder::bind(i64, where, value, builder.program_scope()));
  }
  return result;
}

Expr Kernel::scalar(const std::string& name, DType dtype, const std::optional<Operand>& fallback,
                    SourceLocation where) {
  Builder& builder = top_level(builder_, "scalar", where);

  mlir::Attribute number;
  if (fallback) {
    const std::optional<Literal>& literal = fallback->node()->literal;
    if (!literal) fail(where, fmt::format("the default of '{}' must be a C++ number", name));
    number = constant(*literal, dtype, where);
  }
  const Value value =
      builder.host<tile::ScalarOp>(where, builder.scalar_type(dtype), name, number, is_unsigned(dtype));
  return Expr(Builder::bind(dtype, where, value, builder.program_scope()));
}

Buffer Kernel::input(const std::string& name, DType dtype, const std::vector<Operand>& shape,
                     SourceLocation where) {
  return declare_tensor(builder_, tile::TensorUse::Input, name, dtype, shape, {}, where);
}
Buffer Kernel::output(const std::string& name, DType dtype, const std::vector<Operand>& shape,
                      TensorOptions options, SourceLocation where) {
  return declare_tensor(builder_, tile::TensorUse::Output, name, dtype, shape, options, where);
}
Buffer Kernel::inout(const std::string& name, DType dtype, const std::vector<Operand>& shape,
                     SourceLocation where) {
  return declare_tensor(builder_, tile::TensorUse::InOut, name, dtype, shape, {}, where);
}
Buffer Kernel::workspace(const std::string& name, DType dtype, const std::vector<Operand>& shape,
                         TensorOptions options, SourceLocation where) {
  return declare_tensor(builder_, tile::TensorUse::Workspace, name, dtype, shape, options, where);
}

void Kernel::require(const Operand& condition, const std::string& message) {
  const SourceLocation where = condition.where();
  Builder& builder = top_level(builder_, "require", where);
  builder.host<tile::RequireOp>(where, host_value(builder, as_condition(condition), "a requirement", where),
                                message);
}

std::vector<Expr> Kernel::launch(const std::vector<Operand>& axes, const GridOptions& options) {
  const SourceLocation where = axes.front().where();
  Builder& builder = top_level(builder_, "grid", where);
  builder.end_kernel();
  SmallVector<Value> grid;
  for (const Operand& axis : axes) grid.push_back(host_index(builder, axis, "an extent of a grid", where));
  const Value group = options.group ? host_index(builder, *options.group, "group", where) : nullptr;

  mlir::Builder attributes = builder.attributes();
  mlir::NamedAttrList chosen;
  for (const auto& [name, field] : kGridCounts)
    if (options.*field != 0) chosen.set(name, attributes.getI64IntegerAttr(options.*field));
  for (const auto& [name, field] : kGridSwitches)
    if (const std::optional<bool> on = options.*field) chosen.set(name, attributes.getBoolAttr(*on));
  if (options.persistence)
    chosen.set("persistence", tile::PersistenceAttr::get(
                                  builder.context(), static_cast<tile::Persistence>(*options.persistence)));
  const auto make = [&](OpBuilder& ops, Location location) {
    return tile::KernelOp::create(ops, location, ValueRange(grid), group, chosen.getAttrs());
  };
  const std::shared_ptr<Scope> scope = builder.begin_kernel(where, make);
  std::vector<Expr> point;
  for (const Value index : scope->op->getRegion(0).getArguments())
    point.emplace_back(Builder::bind(i64, where, index, scope));
  return point;
}

// The launches that clear tensors are built last, and the program's own then move behind them.
Program Kernel::finish(SourceLocation where) {
  Builder& builder = top_level(builder_, "finish", where);
  Block& body = builder.program_scope()->op->getRegion(0).front();
  const auto own = llvm::to_vector(body.getOps<tile::KernelOp>());
  for (const auto& [tensor, extents] : builder.zeroed) {
    const At at{tensor.node()->where};
    const std::vector<int64_t> sides = tile_to_clear(tensor.shape());
    std::vector<Operand> axes;
    for (const auto [extent, side] : llvm::reverse(llvm::zip_equal(extents, sides)))
      axes.push_back(at(ceildiv(at(Expr(extent.node())), side)));
    const std::vector<Expr> point = launch(axes.empty() ? std::vector{at(1)} : axes, {});
    std::vector<Subscript> part;
    for (const auto [index, side] : llvm::zip(llvm::reverse(point), sides))
      part.emplace_back(block(at(index), side));
    if (part.empty())
      tensor(at.where) = at(0);
    else
      clear(tensor.slice(part), at.where);
  }
  if (!std::exchange(builder.zeroed, {}).empty()) {
    builder.end_kernel();
    for (const tile::KernelOp kernel : own) kernel->moveBefore(&body, body.end());
  }
  return builder.finish(where);
}

}  // namespace tl
