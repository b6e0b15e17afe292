// Lowers what combines the elements of a warp: each thread's own first, then butterfly shuffles or a vote.
#include "compiler/lower/addresses.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::Reduction;

Value shuffle_xor(Lowering& code, Value value, int64_t mask) {
  const Type type = value.getType();
  auto word = [&](Value part) -> Value { return code.make<thread::ShuffleOp>(part, code.i32(mask), true); };
  if (type.getIntOrFloatBitWidth() == 32) return word(value);
  if (!type.isInteger(64))
    return code.make<arith::TruncIOp>(type, word(code.make<arith::ExtUIOp>(code.getI32Type(), value)));
  const Int low = code.integer(code.make<arith::ExtUIOp>(type, word(code.integer(value).to_i32())));
  const Int high = code.integer(word((code.integer(value) >> 32).to_i32())).to_i64();
  return high * (int64_t{1} << 32) + low;
}

// What padding contributes.
Value identity(Lowering& code, Reduction kind, Type element) {
  const Type type = tile::scalar_type(element);
  const bool is_sum = kind == Reduction::Sum || kind == Reduction::AbsSum;
  const bool is_min = kind == Reduction::Min;
  if (isa<mlir::FloatType>(type))
    return code.make<arith::ConstantOp>(code.getF32FloatAttr(is_sum ? -0.0F : is_min ? INFINITY : -INFINITY));
  const unsigned width = type.getIntOrFloatBitWidth();
  const bool is_unsigned = element.isUnsignedInteger() || width == 1;
  const llvm::APInt value =
      is_sum   ? llvm::APInt::getZero(width)
      : is_min ? (is_unsigned ? llvm::APInt::getMaxValue(width) : llvm::APInt::getSignedMaxValue(width))
               : (is_unsigned ? llvm::APInt::getZero(width) : llvm::APInt::getSignedMinValue(width));
  return code.make<arith::ConstantOp>(code.getIntegerAttr(type, value));
}

// Combines term(0) .. term(count - 1). Two chains keep the pipeline of a long reduction full.
Value fold_terms(Lowering& code, int64_t count, llvm::function_ref<Value(Int)> term,
                 llvm::function_ref<Value(Value, Value)> combine) {
  constexpr int64_t kLong = 8;
  const int64_t chains = count >= kLong && count % 2 == 0 ? 2 : 1;
  SmallVector<Value> totals;
  for (int64_t chain = 0; chain < chains; ++chain) totals.push_back(term(code.i32(chain)));
  if (count > chains) {
    const Value one = code.i32(1);
    auto loop = code.make<scf::ForOp>(one, code.i32(count / chains), one, totals);
    loop->setAttr(thread::kUnroll, code.getI64IntegerAttr(0));
    code.setInsertionPointToStart(loop.getBody());
    for (int64_t chain = 0; chain < chains; ++chain)
      totals[chain] =
          combine(loop.getRegionIterArg(chain), term(code.integer(loop.getInductionVar()) * chains + chain));
    code.make<scf::YieldOp>(totals);
    code.setInsertionPointAfter(loop);
    totals = loop.getResults();
  }
  return chains == 2 ? combine(totals[0], totals[1]) : totals[0];
}

}  // namespace

void lower_partial_reduce(Lowering& code, tile::PartialReduceOp reduce) {
  const Value source = reduce.getSource();
  const Value result = reduce.getDestination();
  const Layout layout = layout_of(source);
  const int rank = tile::buffer_type(source).rank();
  const int axis = static_cast<int>(reduce.getAxis());
  const Reduction kind = reduce.getKind();
  const Type element = element_of(result);

  // A source register is the first one of its result, plus a step along the axis.
  Table firsts;
  for (int64_t place = 0; place < layout_of(result).size(Axis::Register); ++place)
    firsts.push_back(
        layout.index(Axis::Register, layout_of(result).coordinates(Axis::Register, place, rank)));
  Table steps;
  Table positions;
  for (int64_t place = 0; place < layout.size(Axis::Register); ++place) {
    const Coordinates at = layout.coordinates(Axis::Register, place, rank);
    if (std::accumulate(at.begin(), at.end(), int64_t{0}) != at[axis]) continue;
    steps.push_back(place);
    positions.push_back(at[axis]);
  }

  auto combine = [&](Value a, Value b) -> Value {
    if (auto product = b.getDefiningOp<arith::MulFOp>())
      return code.make<math::FmaOp>(product.getLhs(), product.getRhs(), a);
    return tile::combine(code, code.location, kind, element, a, b);
  };
  code.repeat(std::ssize(firsts), [&](Int place) {
    const Int first = code.lookup(place, firsts);
    auto term = [&](Int index) {
      const Int held = first + code.lookup(index, steps);
      Value value =
          tile::convert(code, code.location, read_register(code, source, held), element_of(source), element);
      if (const Value factors = reduce.getFactors())
        value = code.make<arith::MulFOp>(value, read_register(code, factors, held));
      if (kind == Reduction::AbsSum || kind == Reduction::AbsMax) {
        if (isa<mlir::FloatType>(element))
          value = code.make<math::AbsFOp>(value);
        else if (element.isSignlessInteger() && !element.isInteger(1))
          value = code.make<math::AbsIOp>(value);
      }
      if (layout.extent(axis) == shape_of(source)[axis]) return value;
      const Int own = thread_coordinate(code, layout, axis);
      const Value inside = (own + code.lookup(index, positions)).below(shape_of(source)[axis]);
      return code.fold<arith::SelectOp>(inside, value, identity(code, kind, element));
    };
    Value total = fold_terms(code, std::ssize(steps), term, combine);
    for (int64_t bit = 1; bit < kWarpSize; bit *= 2)
      if (layout.coordinates(Axis::Lane, bit, rank)[axis] != 0 &&
          layout_of(result).coordinates(Axis::Lane, bit, rank)[axis] == 0)
        total = combine(total, shuffle_xor(code, total, bit));
    write_register(code, result, place, total);
  });
}

void lower_warp_any(Lowering& code, tile::WarpAnyOp any) {
  const Value flags = any.getFlags();
  const Value own = fold_terms(
      code, layout_of(flags).size(Axis::Register),
      [&](Int place) { return read_register(code, flags, place); },
      [&](Value a, Value b) { return code.fold<arith::OrIOp>(a, b); });
  code.values.map(any.getResult(), code.make<thread::VoteAnyOp>(own).getResult());
}

}  // namespace tlc
