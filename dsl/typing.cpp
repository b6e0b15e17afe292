#include "dsl/typing.h"

#include "dsl/dtype_names.h"

namespace tl::detail {
namespace {

Handle untyped(DType dtype, Literal value) {
  return std::make_shared<Node>(Node{.dtype = dtype, .literal = value});
}

DType promote(DType a, DType b, SourceLocation where) {
  if (a == b || b == boolean) return a;
  if (a == boolean) return b;
  if (is_float(a) || is_float(b)) return f32;
  if (bit_width(a) < bit_width(b)) std::swap(a, b);
  if (is_unsigned(a) == is_unsigned(b) || (is_unsigned(b) && bit_width(a) > bit_width(b))) return a;
  fail(where, fmt::format("{} and {} have no common type; cast one of them", describe(a), describe(b)));
}

// The two's complement of an integral number, with room for every i64 and u64.
std::optional<llvm::APSInt> exact_integer(const Literal& literal) {
  constexpr unsigned kBits = 65;
  if (const auto* real = std::get_if<double>(&literal)) {
    llvm::APSInt result(kBits, false);
    bool exact = false;
    if (llvm::APFloat(*real).convertToInteger(result, llvm::APFloat::rmTowardZero, &exact) !=
        llvm::APFloat::opOK)
      return std::nullopt;
    return result;
  }
  const auto bits = std::visit([](auto value) { return static_cast<uint64_t>(value); }, literal);
  return llvm::APSInt(llvm::APInt(kBits, bits, std::holds_alternative<int64_t>(literal)), false);
}

}  // namespace

Handle literal(bool value) { return untyped(boolean, value); }
Handle literal(int64_t value) { return untyped(i64, value); }
Handle literal(uint64_t value) {
  return std::in_range<int64_t>(value) ? literal(static_cast<int64_t>(value)) : untyped(u64, value);
}
Handle literal(double value) { return untyped(f32, value); }

int bit_width(DType dtype) {
  switch (dtype) {
    case boolean: return 1;
    case i4:
    case u4:
    case e2m1: return 4;
    case i8:
    case u8:
    case e4m3:
    case e5m2: return 8;
    case i32:
    case u32:
    case f32: return 32;
    case i64:
    case u64: return 64;
    default: return 16;
  }
}

std::string describe(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype)); }

SourceLocation line_of(const Operand& operand) {
  return operand.where().line() != 0 ? operand.where() : operand.node()->where;
}

DType common_type(ArrayRef<Handle> nodes, SourceLocation where) {
  DType result = boolean;
  for (const Handle& node : nodes)
    if (!node->literal) result = promote(result, node->dtype, where);
  for (const Handle& node : nodes) {
    if (node->literal && (result == boolean || (is_float(node->dtype) && !is_float(result))))
      result = node->dtype;
  }
  return result;
}

mlir::TypedAttr constant(const Literal& literal, DType dtype, SourceLocation where) {
  const Type type = Builder::current(where).scalar_type(dtype);
  if (auto real = dyn_cast<mlir::FloatType>(type)) {
    const double wanted = std::visit([](auto value) { return static_cast<double>(value); }, literal);
    llvm::APFloat value(wanted);
    bool inexact = false;
    value.convert(real.getFloatSemantics(), llvm::APFloat::rmNearestTiesToEven, &inexact);
    if (value.isNaN() == std::isnan(wanted) && value.isInfinity() == std::isinf(wanted) &&
        value.isZero() == (wanted == 0))
      return mlir::FloatAttr::get(type, value);
  } else if (const std::optional<llvm::APSInt> value = exact_integer(literal)) {
    const unsigned bits = bit_width(dtype);
    if (is_unsigned(dtype) || dtype == boolean ? value->isIntN(bits) : value->isSignedIntN(bits))
      return mlir::IntegerAttr::get(type, value->trunc(bits));
  }
  fail(where,
       fmt::format("{} does not fit {}; use a wider type, or cast it",
                   std::visit([](auto value) { return fmt::to_string(value); }, literal), describe(dtype)));
}

Handle as(DType dtype, const Handle& node, SourceLocation where) {
  Builder& builder = Builder::current(where);
  if (node->literal) {
    const auto emit = [value = constant(*node->literal, dtype, where)](OpBuilder& ops, Location location,
                                                                       ValueRange) {
      return arith::ConstantOp::create(ops, location, value).getResult();
    };
    return builder.defer(dtype, where, {}, emit, true);
  }
  if (node->dtype == dtype) return node;
  const auto emit = [from = builder.element_type(node->dtype), to = builder.element_type(dtype)](
                        OpBuilder& ops, Location location, ValueRange values) {
    return tile::convert(ops, location, values[0], from, to);
  };
  return builder.defer(dtype, where, {node}, emit, true);
}

Handle as_index(const Operand& operand, const std::string& what) {
  const DType dtype = operand.node()->dtype;
  if (is_float(dtype) || dtype == boolean)
    fail(operand.where(), fmt::format("{} must be an integer, not {}; cast it", what, describe(dtype)));
  return as(i64, operand.node(), operand.where());
}

Handle as_condition(const Operand& operand) {
  const SourceLocation where = line_of(operand);
  const DType dtype = operand.node()->dtype;
  if (is_float(dtype))
    fail(where, fmt::format("a condition must be a bool or an integer, not {}; compare it", describe(dtype)));
  return as(boolean, as(dtype, operand.node(), where), where);
}

}  // namespace tl::detail
