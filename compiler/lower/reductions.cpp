// Lowers what combines the elements of a warp: each thread's own first, then butterfly shuffles or a vote.
#include "compiler/analysis/folding.h"
#include "compiler/lower/addresses.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::Reduction;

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

Value as_term(Lowering& code, Value value, Type from, Reduction kind, Type element) {
  value = tile::convert(code, code.location, value, from, element);
  return tile::magnitude_for(code, code.location, kind, element, value);
}

Value partial_result(Lowering& code, Value fragment, Type element, Int place) {
  return code.make<thread::GetOp>(tile::scalar_type(element), code.registers(fragment), place);
}

}  // namespace

void begin_folding(Lowering& code, Value fragment) {
  const Folding folding = folding_of(fragment).value_or(Folding());
  const Value nothing = identity(code, folding.kind, folding.element);
  code.repeat(folding.partial_layout(layout_of(fragment)).size(Axis::Register),
              [&](Int place) { code.make<thread::SetOp>(nothing, code.registers(fragment), place); });
}

void fold_term(Lowering& code, Value fragment, Int place, Value term, bool may_fuse) {
  const auto [kind, element, kept] = folding_of(fragment).value_or(Folding());
  const Value old = partial_result(code, fragment, element, place);
  term = as_term(code, term, element_of(fragment), kind, element);
  auto product = term.getDefiningOp<arith::MulFOp>();
  const bool fuses =
      product && may_fuse && kind == Reduction::Sum && code.kernel.getFusedMath().value_or(true);
  const Value total = fuses ? code.make<math::FmaOp>(product.getLhs(), product.getRhs(), old)
                            : tile::combine(code, code.location, kind, element, old, term);
  code.make<thread::SetOp>(total, code.registers(fragment), place);
}

void lower_partial_reduce(Lowering& code, tile::PartialReduceOp reduce) {
  const Value source = reduce.getSource();
  const Value result = reduce.getDestination();
  const std::optional<Folding> folding = folding_of(source);
  const Layout layout = folding ? folding->partial_layout(layout_of(source)) : layout_of(source);
  const int rank = tile::buffer_type(source).rank();
  const DimMap kept = kept_dims(reduce);
  const Reduction kind = reduce.getKind();
  const Type element = element_of(result);
  const auto moves_along = [&](const Coordinates& by, bool is_kept) {
    return llvm::any_of(llvm::seq(rank),
                        [&](int dim) { return by[dim] != 0 && (kept[dim] != kNoDim) == is_kept; });
  };

  // A source register is the first one of its result, plus a step along the reduced dimensions.
  Table firsts;
  for (int64_t place = 0; place < layout_of(result).size(Axis::Register); ++place)
    firsts.push_back(
        layout.index(Axis::Register, layout_of(result).coordinates(Axis::Register, place, rank)));
  Table steps;
  for (int64_t place = 0; place < layout.size(Axis::Register); ++place)
    if (!moves_along(layout.coordinates(Axis::Register, place, rank), true)) steps.push_back(place);

  auto combine = [&](Value a, Value b) { return tile::combine(code, code.location, kind, element, a, b); };
  code.repeat(std::ssize(firsts), [&](Int place) {
    const Int first = code.lookup(place, firsts);
    auto term = [&](Int index) {
      const Int held = first + code.lookup(index, steps);
      if (folding) return partial_result(code, source, element, held);
      Value value = as_term(code, read_register(code, source, held), element_of(source), kind, element);
      for (int dim = 0; dim < rank; ++dim) {
        if (kept[dim] != kNoDim || layout.extent(dim) == shape_of(source)[dim]) continue;
        const auto positions = llvm::map_to_vector(
            steps, [&](int64_t step) { return layout.coordinates(Axis::Register, step, rank)[dim]; });
        const Int own = thread_coordinate(code, layout, dim);
        const Value inside = (own + code.lookup(index, positions)).below(shape_of(source)[dim]);
        value = code.fold<arith::SelectOp>(inside, value, identity(code, kind, element));
      }
      return value;
    };
    Value total = fold_terms(code, std::ssize(steps), term, combine);
    for (int64_t bit = 1; bit < kWarpSize; bit *= 2)
      if (moves_along(layout.coordinates(Axis::Lane, bit, rank), false) &&
          !moves_along(layout_of(result).coordinates(Axis::Lane, bit, rank), false))
        total = combine(total, shuffle(code, total, code.i32(bit), /*butterfly=*/true));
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
