#include "dsl/nibbles.h"

#include "compiler/analysis/linear.h"
#include "dsl/composition.h"
#include "tl/dsl/math.h"

namespace tl::detail {
namespace {

Expr decode(DType dtype, DType wanted, const Buffer& bytes, const Index& index) {
  const At at{index.back().where()};
  const Operand byte =
      at(bytes.element(at.moved(index, static_cast<int>(index.size()) - 1, index.back() / 2)));
  const Operand half = at(index.back() % 2);
  if (dtype != e2m1) return unpack(wanted, dtype == i4 ? at(bitcast(i8, byte)) : byte, half);
  // Its fields at the bottom of an f16's exponent give the same number, subnormals too, over 2^14.
  const Operand code = at(unpack(u16, byte, half));
  const Expr bits = at(at(code & 8) << 12) | (at(code & 7) << 9);
  return cast(wanted, at(at(bitcast(f16, at(bits))) * 0x1p14));
}

Expr encode(DType dtype, const Operand& value) {
  const At at{value.where()};
  if (dtype != e2m1) {
    const bool saturates = is_float(value.node()->dtype);
    const Operand whole = at(cast(i32, value));
    return (saturates ? at(clamp(whole, dtype == i4 ? -8 : 0, dtype == i4 ? 7 : 15)) : whole) & 15;
  }
  // Counts the midpoints between 0, 0.5, 1, 1.5, 2, 3, 4 and 6 that it has passed. A tie goes to the even
  // code.
  const Operand real = at(cast(f32, value));
  const Operand size = at(abs(real));
  Operand code = at(cast(i32, at((at(bitcast(i32, real)) < 0) && !isnan(real))) * 8);
  bool is_even = true;
  for (const double midpoint : {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0}) {
    code = at(code + cast(i32, at(!(is_even ? size <= midpoint : size < midpoint))));
    is_even = !is_even;
  }
  return Expr(code.node());
}

}  // namespace

std::vector<int64_t> halved(std::vector<int64_t> shape, DType dtype, SourceLocation where) {
  if (shape.empty() || (shape.back() != Buffer::kDynamic && shape.back() % 2 != 0))
    fail(where,
         fmt::format("two elements of {} share a byte, so the last extent must be even", describe(dtype)));
  if (shape.back() != Buffer::kDynamic) shape.back() /= 2;
  return shape;
}

Buffer unpacked(DType dtype, const Buffer& bytes, SourceLocation where) {
  std::vector<int64_t> shape = bytes.shape();
  if (shape.back() != Buffer::kDynamic) shape.back() *= 2;
  const auto element = [=](const Index& index) {
    return read_only(decode(dtype, unpacked_type(dtype), bytes, index),
                     "two 4-bit elements share a byte, so one cannot be written alone; copy or fill a slice "
                     "of whole bytes",
                     index.front().where());
  };
  return make_view(dtype, std::move(shape), {.element = element, .base = bytes, .packs = true}, where);
}

std::optional<Buffer> bytes_of(const Buffer& buffer) {
  return is_view(buffer) && buffer.node()->mapping->packs ? buffer.node()->mapping->base : std::nullopt;
}

std::optional<Buffer> slice_of_whole_bytes(const Buffer& view, std::vector<Subscript> subscripts,
                                           SourceLocation where) {
  const std::optional<Buffer> bytes = bytes_of(view);
  Subscript& last = subscripts.back();
  if (!bytes || last.size.value_or(1) % 2 != 0 ||
      !is_multiple(Builder::current(where).values(where, as_index(last.offset, "an index")).front(), 2))
    return std::nullopt;
  last = Range({last.offset / 2, where}, last.size.value_or(0) / 2);
  return unpacked(view.dtype(), bytes->slice(subscripts), where);
}

Expr element_as(DType wanted, const Buffer& buffer, const Index& index) {
  if (const std::optional<Buffer> bytes = bytes_of(buffer))
    return decode(buffer.dtype(), wanted, *bytes, index);
  return buffer.element(index);
}

Buffer packed(DType dtype, const Buffer& source, SourceLocation where) {
  if (const std::optional<Buffer> bytes = bytes_of(source); bytes && source.dtype() == dtype) return *bytes;
  const auto byte = [=](const Index& index) {
    const At at{where};
    const auto half = [&](int which) {
      const int last = static_cast<int>(index.size()) - 1;
      return at(encode(dtype, at(source.element(at.moved(index, last, at(index.back() * 2) + which)))));
    };
    return half(0) | (half(1) << 4);
  };
  return computed(u8, halved(source.shape(), dtype, where), byte, where);
}

}  // namespace tl::detail
