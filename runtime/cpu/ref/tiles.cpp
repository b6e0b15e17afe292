#include "runtime/cpu/ref/tiles.h"

#include "compiler/analysis/folding.h"
#include "compiler/layout/subscripts.h"
#include "compiler/target/target.h"
#include "runtime/cpu/common/code.h"
#include "runtime/cpu/common/matmul.h"

namespace tlc::ref {
namespace {

using cpu::ScalarType;
using tile::Reduction;

struct ElementType : ScalarType {
  explicit ElementType(Type type)
      : ScalarType(cpu::scalar_type(type)), is_unsigned(type.isUnsignedInteger() || type.isInteger(1)) {}

  // An integer, extended to 64 bits.
  uint64_t extend(uint64_t bits) const { return is_unsigned ? bits : cpu::sign_extend(bits, width); }
  float real(uint64_t bits) const {
    if (is_float()) return cpu::to_float(bits, format);
    return is_unsigned ? static_cast<float>(bits) : static_cast<float>(cpu::sign_extend(bits, width));
  }

  bool is_unsigned;
};

uint64_t convert_bits(uint64_t bits, ElementType from, ElementType to) {
  if (to.is_float()) return cpu::from_float(from.real(bits), to.format);
  if (to.width == 1) return from.real(bits) != 0 ? 1 : 0;
  if (from.is_float()) return cpu::float_to_integer(from.real(bits), to.width, to.is_unsigned);
  return from.extend(bits) & cpu::low_bits(to.width);
}

template <class Number>
cpu::Matrix<Number> to_matrix(const Tile& all, int64_t batch, tile::BufferType type, bool transpose) {
  const ElementType from(type.getElement());
  const int64_t rows = type.getShape().take_back(2)[transpose ? 1 : 0];
  const int64_t columns = type.getShape().take_back(2)[transpose ? 0 : 1];
  const ArrayRef<cpu::Element> elements =
      ArrayRef(all).drop_front(type.rank() > 2 ? batch * rows * columns : 0);
  cpu::Matrix<Number> matrix(rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto [bits, poison] = elements[transpose ? (column * rows) + row : (row * columns) + column];
      if constexpr (std::is_same_v<Number, float>) {
        matrix.set(row, column, from.real(bits), poison);
      } else {
        matrix.set(row, column, static_cast<Number>(from.extend(bits)), poison);
      }
    }
  }
  return matrix;
}

template <class Number>
Tile product(tile::GemmOp op, const Tile& a, const Tile& b, const Tile& c) {
  Tile result;
  for (int64_t batch = 0; batch < op.batches(); ++batch) {
    cpu::Matrix<Number> sums = op.getClear() ? cpu::Matrix<Number>(op.m(), op.n())
                                             : to_matrix<Number>(c, batch, op.getC().getType(), false);
    multiply_add(to_matrix<Number>(a, batch, op.getA().getType(), op.getTransposeA()),
                 to_matrix<Number>(b, batch, op.getB().getType(), op.getTransposeB()), sums);
    for (size_t index = 0; index < sums.values.size(); ++index)
      result.push_back({std::bit_cast<uint32_t>(sums.values[index]),
                        sums.poisons.empty() ? cpu::Poison() : sums.poisons[index]});
  }
  return result;
}

Tile as_tf32(Tile factor) {
  for (cpu::Element& element : factor) element.bits &= ~cpu::low_bits(kTf32DroppedBits);
  return factor;
}

uint64_t magnitude(uint64_t bits, ElementType type) {
  if (type.is_float()) return bits & (cpu::low_bits(type.width) >> 1);
  const bool negative = !type.is_unsigned && cpu::sign_extend(bits, type.width) < 0;
  return negative ? (0 - bits) & cpu::low_bits(type.width) : bits;
}

// Floats are f32 here.
uint64_t combine(Reduction kind, uint64_t a, uint64_t b, ElementType type) {
  const bool sum = kind == Reduction::Sum || kind == Reduction::AbsSum;
  if (type.is_float()) {
    const float x = cpu::as_float(a);
    const float y = cpu::as_float(b);
    if (sum) return cpu::bits_of(x + y);
    return cpu::bits_of(kind == Reduction::Min ? cpu::minimum(x, y) : cpu::maximum(x, y));
  }
  if (sum) return (a + b) & cpu::low_bits(type.width);
  const bool less =
      type.is_unsigned ? a < b : cpu::sign_extend(a, type.width) < cpu::sign_extend(b, type.width);
  return less == (kind == Reduction::Min) ? a : b;
}

}  // namespace

void convert(Tile& tile, Type from, Type to) {
  if (from == to) return;
  const ElementType source(from);
  const ElementType result(to);
  for (cpu::Element& element : tile)
    element = {convert_bits(element.bits, source, result), element.poison.spread()};
}

Tile gemm(tile::GemmOp op, const Tile& a, const Tile& b, const Tile& c) {
  if (op.getTf32()) return product<float>(op, as_tf32(a), as_tf32(b), c);
  return op.getC().getType().getElement().isF32() ? product<float>(op, a, b, c)
                                                  : product<uint32_t>(op, a, b, c);
}

Tile reduce(tile::ReduceOp op, Tile source, Tile destination) {
  const Type stored = op.getDestination().getType().getElement();
  const Type combined = isa<mlir::FloatType>(stored) ? mlir::Float32Type::get(op.getContext()) : stored;
  convert(source, op.getSource().getType().getElement(), stored);
  convert(source, stored, combined);
  convert(destination, stored, combined);

  const ElementType type(combined);
  const Reduction kind = op.getKind();
  if (kind == Reduction::AbsSum || kind == Reduction::AbsMax)
    for (cpu::Element& element : source) element.bits = magnitude(element.bits, type);
  const auto add = [&](cpu::Element& total, cpu::Element element) {
    total = {combine(kind, total.bits, element.bits, type), (total.poison | element.poison).spread()};
  };
  const ArrayRef<int64_t> shape = op.getSource().getType().getShape();
  const DimMap kept = kept_dims(op);
  std::vector<Tile> terms;
  Coordinates at(shape.size());
  for (const cpu::Element& term : source) {
    size_t index = 0;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      if (kept[dim] != kNoDim) index = index * shape[dim] + at[dim];
    if (index == terms.size()) terms.emplace_back();
    terms[index].push_back(term);
    next_point(at, shape);
  }
  // Added in pairs, a long sum keeps its accuracy.
  Tile result;
  for (Tile& row : terms) {
    for (size_t step = 1; step < row.size(); step *= 2)
      for (size_t first = 0; first + step < row.size(); first += 2 * step) add(row[first], row[first + step]);
    result.push_back(row.front());
  }
  for (size_t index = 0; index < destination.size(); ++index) add(result[index], destination[index]);
  convert(result, combined, stored);
  return result;
}

}  // namespace tlc::ref
