// Loops like those of activations, softmax, norms and running sums, for programs that round.
#include "tools/fuzz/idioms.h"

namespace tlc::fuzz {

Shape Idioms::rows_shape() {
  return {friendly_ ? any_of({8, 16, 32, 64}) : between(1, 20), friendly_ ? extents_[1] : any_of(extents_)};
}

Place Idioms::real_operand(DType dtype, const Shape& shape) {
  return percent(50) ? new_box(dtype, shape, false) : loaded(dtype, shape, 70);
}

Term Idioms::own_real(const Place& place, const Iterations& loop) const {
  return converted(own(place, loop), tl::f32);
}

Place Idioms::computed(const Shape& shape, const Formula& value) {
  const Place tile = new_tile(percent(92) ? Space::kFragment : Space::kShared, tl::f32, shape);
  assign(tile, value);
  return tile;
}

Place Idioms::reduced(Reduction reduction, const Place& from) {
  const Place rows = new_tile(Space::kFragment, tl::f32, {shape_of(from)[0]});
  reduce_rows(reduction, from, rows, false);
  return rows;
}

void Idioms::give(const Shape& shape, const Formula& value) {
  assign(new_box(percent(70) ? tl::f32 : any_float(), shape, true), value);
}

// Several short formulas of the same operands, each with a result of its own.
void Idioms::formula_loops() {
  const Shape shape = percent(20) ? Shape{any_of(extents_)} : rows_shape();
  const DType dtype = any_of({tl::f32, tl::f32, tl::f32, tl::f16, tl::bf16});
  std::vector<Place> operands;
  for (int64_t count = between(1, 3); count > 0; --count) {
    const DType given = percent(85) ? dtype : any_float();
    operands.push_back(real_operand(given, operands.empty() || percent(70) ? shape : Shape{shape[0]}));
  }
  for (int64_t count = between(4, 9); count > 0; --count) {
    const DType stored = percent(80) ? dtype : any_type();
    const Place result = percent(60) ? new_box(stored, shape, true) : new_tile(any_space(), stored, shape);
    const bool is_made = assign(result, [&](Iterations loop) {
      for (const Place& operand : operands) loop.operands.push_back(own(operand, loop));
      if (percent(35)) return familiar_formula(loop, formula(loop, dtype, 0));
      return formula(loop, dtype, any_of({1, 1, 2, 2, 3}));
    });
    if (!is_made || !is_tile(result) || percent(60)) continue;
    if (percent(50))
      operands.push_back(result);
    else if (percent(50))
      rearrange(result);
    else
      reduce_along_any_axis(shape);
  }
}

// Often so great that one rounding of a score overflows its exponential.
Term Idioms::score_scale() {
  return percent(50) ? uniform_real(tl::f32, Spread{.least_exponent = 4, .greatest_exponent = 60})
                     : uniform_real(tl::f32);
}

void Idioms::softmax() {
  const Shape shape = rows_shape();
  const Place x = real_operand(any_of({tl::f32, tl::f32, tl::f16, tl::bf16}), shape);
  const Term scale = score_scale();
  const bool scales_late = percent(25);
  const Formula score = [&](const Iterations& loop) {
    return scales_late ? own_real(x, loop) : own_real(x, loop) * scale;
  };
  const Place scores = computed(shape, score);
  const bool is_masked = percent(30);
  if (is_masked) apply_mask(scores);
  const Place top = reduced(Reduction::kMax, scores);
  stir();
  const bool recomputes = !is_masked && percent(60);
  const Formula shifted = [&](const Iterations& loop) {
    const Term value = recomputes ? score(loop) : own(scores, loop);
    if (!scales_late) return value - own(top, loop);
    const Term slope = apply(Op::kAbs, {scale});
    return percent(50) ? (value - own(top, loop)) * slope : value * slope - own(top, loop) * slope;
  };
  const Place weights = percent(50) ? scores : new_tile(Space::kFragment, tl::f32, shape);
  assign(weights, [&](const Iterations& loop) {
    const Function exponential = any_of({Function::kExp, Function::kExp2});
    return call(exponential, shifted(loop));
  });
  const Place total = reduced(Reduction::kSum, weights);
  give(shape, [&](const Iterations& loop) { return normalized(own(weights, loop), own(total, loop)); });
  if (percent(40))
    give({shape[0]},
         [&](const Iterations& loop) { return own(top, loop) + call(Function::kLog, own(total, loop)); });
}

Term Idioms::normalized(const Term& value, const Term& total) {
  return percent(70) ? value / total : value * (constant(1, tl::f32) / total);
}

void Idioms::norm() {
  const Shape shape = rows_shape();
  const Place given = real_operand(any_float(), shape);
  const Term count = constant(shape[1], tl::f32);
  const Place x = computed(shape, [&](const Iterations& loop) { return own_real(given, loop); });
  if (percent(50)) {
    const Place sum = reduced(Reduction::kSum, x);
    assign(x, [&](const Iterations& loop) { return own(x, loop) - own(sum, loop) / count; });
  }
  const Place squares = reduced(
      Reduction::kSum, computed(shape, [&](const Iterations& loop) { return own(x, loop) * own(x, loop); }));
  const Term epsilon = real(any_of({1e-5, 1e-12, 1e-40, 0.0}), tl::f32);
  give(shape, [&](const Iterations& loop) {
    const Term variance = own(squares, loop) / count + epsilon;
    return percent(50) ? own(x, loop) * call(Function::kRsqrt, variance)
                       : normalized(own(x, loop), call(Function::kSqrt, variance));
  });
}

// Values that a compiler can prove not to be negative, and others that look much the same.
Term Idioms::summand(const Term& x) {
  const Term other = uniform_real(tl::f32);
  const Term size = apply(Op::kAbs, {x});
  return any_of({x, x * other, size, x * x, size * other, size + other, call(Function::kExp, x),
                 call(Function::kExp2, x * other), apply(Op::kMax, {x, other}),
                 apply(Op::kMin, {size, other}),
                 apply(Op::kSelect, {apply(Op::kGreater, {x, other}), x, size})});
}

// The same for values from 0 to 1.
Term Idioms::decay(const Term& x) {
  const Term other = uniform_real(tl::f32);
  const Term size = apply(Op::kAbs, {x});
  if (percent(35)) return any_of({x, x, size, call(Function::kSigmoid, x)});
  return call(Function::kExp,
              any_of({x, -size, -size, -(x * x), -size * other, apply(Op::kMin, {x, constant(0, tl::f32)}),
                      apply(Op::kMin, {x, other}), x - apply(Op::kMax, {x, other})}));
}

void Idioms::running_sum() {
  const Shape shape = rows_shape();
  const Shape rows = {shape[0]};
  // Terms that cancel, and factors that take their halves, but not what is left of them, to the end of f32.
  const bool cancels = percent(30);
  const int exponent = static_cast<int>(between(20, 115));
  const int growth = static_cast<int>(between(122, 132)) - exponent;
  const Place total = filled(rows, percent(75) ? constant(between(0, 1), tl::f32) : uniform_real(tl::f32));
  repeat(between(2, cancels ? 2 : 5), 50, [&] {
    const Place given = real_operand(cancels || percent(70) ? tl::f32 : any_float(), cancels ? rows : shape);
    const Place terms = computed(shape, [&](const Iterations& loop) {
      if (!cancels) return summand(own_real(given, loop));
      const Term size = own(given, loop) * real(std::ldexp(1.0, exponent), tl::f32);
      const Term& column = loop.indices[1];
      const Term is_first = percent(50)
                                ? apply(Op::kLess, {column, constant(shape[1] / 2)})
                                : apply(Op::kLess, {apply(Op::kModulo, {column, constant(4)}), constant(2)});
      return apply(Op::kSelect, {is_first, size, -size});
    });
    const Place factors = computed(rows, [&](const Iterations& loop) {
      if (cancels) return real(std::ldexp(1.0, growth), tl::f32);
      const Term factor =
          decay(percent(30) ? uniform_real(tl::f32) : own(new_box(tl::f32, rows, false), loop));
      return percent(30) ? apply(Op::kSelect, {mask(loop), factor, constant(1, tl::f32)}) : factor;
    });
    const Reduction reduction = percent(85) ? Reduction::kSum : Reduction::kAbsSum;
    if (percent(70)) {
      if (percent(90)) rescale(total, factors);
      stir();
      return reduce_rows(reduction, terms, total, true);
    }
    const Place fresh = reduced(reduction, terms);
    assign(total, [&](const Iterations& loop) {
      return percent(50) ? own(total, loop) * own(factors, loop) + own(fresh, loop)
                         : apply(Op::kFma, {own(total, loop), own(factors, loop), own(fresh, loop)});
    });
  });
  transfer(total, new_box(tl::f32, rows, true));
}

void Idioms::rounding_idiom() {
  if (percent(45)) return formula_loops();
  if (percent(35)) return softmax();
  percent(80) ? running_sum() : norm();
}

}  // namespace tlc::fuzz
