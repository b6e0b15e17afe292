// Loops like those of matrix products and attention. Unless the sketch rounds, small whole numbers stand in
// for exponentials.
#include "tools/fuzz/idioms.h"

#include <numeric>

#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

constexpr int64_t kStirredWork = 150'000;

Term whole(int64_t number) { return constant(number, tl::f32); }
Shape oriented(int64_t rows, int64_t columns, bool transposed) {
  return transposed ? Shape{columns, rows} : Shape{rows, columns};
}

}  // namespace

// What attention keeps for each row.
struct Idioms::Rows {
  MaybePlace top;
  MaybePlace factor;
  MaybePlace total;
  std::optional<Term> scale;  // of the scores, inside their exponentials
};

void Idioms::stir(int chance) {
  if (!percent(chance)) return;
  const int64_t budget = std::exchange(budget_, exact_work(sketch_).value_or(0) + kStirredWork);
  any_statement();
  budget_ = budget;
}

// A vector follows the rows.
Term Idioms::own(const Place& place, const Iterations& loop) const {
  return element_of(place, {loop.indices.begin(), loop.indices.begin() + std::ssize(shape_of(place))});
}

bool Idioms::assign(const Place& to, const Formula& value, const Formula& guard) {
  const Iterations loop = iterations(shape_of(to));
  Statement statement = assignment(own(to, loop), converted(value(loop), buffer_of(to).dtype));
  if (guard) statement = {.kind = Kind::kWhen, .terms = {guard(loop)}, .body = {statement}};
  return written(emit_parallel(loop, {statement}), to).has_value();
}

Place Idioms::filled(const Shape& shape, const Term& value) {
  const Place tile = new_tile(Space::kFragment, tl::f32, shape);
  written(emit({.kind = Kind::kFill, .views = {tile.view}, .terms = {value}}), tile);
  return tile;
}

Place Idioms::new_patch(DType dtype, const Shape& shape, bool writable) {
  const int64_t width = std::gcd(shape[0], any_of({4, 16, 24, 32}));
  return new_box(dtype, {shape[0] / width, width, shape[1]}, writable);
}

bool Idioms::reshape(const Place& from, const Place& to) {
  return written(emit({.kind = Kind::kReshape, .views = {from.view, to.view}}), to).has_value();
}

Place Idioms::loaded(DType dtype, const Shape& shape, int in_registers) {
  const Place tile = new_tile(percent(in_registers) ? Space::kFragment : Space::kShared, dtype, shape);
  if (!percent(6) || !reshape(new_patch(dtype, shape, false), tile))
    transfer(new_box(percent(97) ? dtype : any_dtype(), shape, false), tile);
  return tile;
}

tl::GemmOptions Idioms::any_gemm_options(int transpose_a) {
  tl::GemmOptions options = {.transpose_a = percent(transpose_a), .transpose_b = percent(50)};
  if (percent(10)) options.policy = static_cast<tl::WarpPolicy>(between(0, 2));
  return options;
}

void Idioms::multiply(const Place& a, const Place& b, const Place& c, const tl::GemmOptions& options) {
  Statement product = {.kind = Kind::kGemm, .views = {a.view, b.view, c.view}, .gemm = options};
  product.gemm.tf32 = buffer_of(a).dtype == tl::f32 && percent(80);
  written(emit(product), c);
  stir();
}

void Idioms::reduce_rows(Reduction reduction, const Place& from, const Place& to, bool accumulate) {
  written(emit({.kind = Kind::kReduce,
                .views = {from.view, to.view},
                .reduction = reduction,
                .axis = 1,
                .accumulate = accumulate}),
          to);
}

// ---- The parts of attention

Term Idioms::lowest_score() { return real(any_of({-tl::infinity, -tl::infinity, -3e38, -5e4}), tl::f32); }

Term Idioms::weight_of(const Term& score, const Term& top, const Rows& rows) {
  if (!rows.scale) return call(Function::kExp, score - top);
  const Term& scale = *rows.scale;
  return call(Function::kExp2, percent(50) ? (score - top) * scale : score * scale - top * scale);
}

void Idioms::apply_mask(const Place& scores) {
  const Formula visible = [&](const Iterations& loop) {
    const Term first = percent(15) ? apply(Op::kNot, {mask(loop)}) : mask(loop);
    return percent(30) ? apply(any_of({Op::kAnd, Op::kOr}), {first, mask(loop)}) : first;
  };
  Term hidden = sketch_.rounds ? lowest_score() : whole(between(-9, 0));
  if (percent(25)) {
    assign(scores, [&](const Iterations&) { return hidden; }, visible);
    return;
  }
  assign(scores, [&](const Iterations& loop) {
    const Term kept = percent(70) ? own(scores, loop) : apply(Op::kAdd, {own(scores, loop), whole(1)});
    return apply(Op::kSelect, percent(70) ? std::vector{visible(loop), kept, hidden}
                                          : std::vector{visible(loop), hidden, kept});
  });
}

// A row whose maximum grows by enough takes a factor other than 1.
void Idioms::follow_maximum(const Place& scores, const Rows& rows) {
  const Shape shape = shape_of(*rows.top);
  if (!rows.factor) return reduce_rows(Reduction::kMax, scores, *rows.top, true);
  const Place highest = new_tile(Space::kFragment, tl::f32, shape);
  reduce_rows(any_of({Reduction::kMax, Reduction::kMax, Reduction::kAbsMax}), scores, highest, false);
  const Iterations loop = iterations(shape);
  const Term factor = own(*rows.factor, loop);
  const Term top = own(*rows.top, loop);
  const Term grows = apply(Op::kLess, {apply(Op::kAdd, {top, whole(between(0, 12))}), own(highest, loop)});
  const Term greater = apply(Op::kMax, {top, own(highest, loop)});
  const Term other = sketch_.rounds ? weight_of(top, percent(75) ? greater : own(highest, loop), rows)
                                    : whole(any_of({2, 2, -1, 0}));
  const bool branches = percent(60);
  Block body = {assignment(factor, branches ? other : apply(Op::kSelect, {grows, other, whole(1)})),
                assignment(top, greater)};
  if (rows.total) {
    const Term total = own(*rows.total, loop);
    body.push_back(assignment(total, apply(Op::kMultiply, {total, factor})));
  }
  if (branches) {
    emit({.kind = Kind::kFill, .views = {rows.factor->view}, .terms = {whole(1)}});
    body = {{.kind = Kind::kWhen, .terms = {grows}, .body = body}};
  }
  emit_parallel(loop, body);
}

// The scores as an operand, rounded by a copy or by the loop that computes them.
Place Idioms::weigh(const Place& scores, const Rows& rows, DType dtype) {
  const Formula weight = [&](const Iterations& loop) {
    const Term score = own(scores, loop);
    if (sketch_.rounds && rows.top) return weight_of(score, own(*rows.top, loop), rows);
    if (sketch_.rounds) return percent(50) ? call(Function::kSigmoid, score) : score;
    const Term small = tamed(rows.top ? apply(Op::kSubtract, {score, own(*rows.top, loop)}) : score, tl::f32);
    return percent(85) ? apply(Op::kAbs, {small}) : small;
  };
  const Place weights = new_tile(percent(88) ? Space::kFragment : Space::kShared, dtype, shape_of(scores));
  const bool direct = percent(!rows.total ? 85 : sketch_.rounds ? 10 : 45);
  assign(direct ? weights : scores, weight);
  if (rows.total) reduce_rows(percent(70) ? Reduction::kSum : Reduction::kAbsSum, scores, *rows.total, true);
  if (!direct) transfer(scores, weights);
  return weights;
}

void Idioms::rescale(const Place& sum, const Place& factor) {
  const Formula differs = [&](const Iterations& loop) {
    return apply(Op::kNot, {apply(Op::kEqual, {own(factor, loop), whole(1)})});
  };
  assign(
      sum, [&](const Iterations& loop) { return apply(Op::kMultiply, {own(sum, loop), own(factor, loop)}); },
      percent(35) ? differs : Formula());
}

void Idioms::change_half(const Place& sum) {
  const Shape shape = shape_of(sum);
  const Iterations loop = iterations({shape[0], shape[1] / 2});
  const Term column = apply(Op::kAdd, {loop.indices[1], constant(between(0, 1) * shape[1] / 2)});
  const Term element = element_of(sum, {loop.indices[0], column});
  emit_parallel(loop, {assignment(element, apply(Op::kMax, {element, converted(loop.indices[1], tl::f32)}))});
}

bool Idioms::store_with_residual(const Place& sum, DType dtype) {
  const Place result = new_box(dtype, shape_of(sum), true);
  const Place residual = percent(20) ? result : new_box(any_of({tl::f16, tl::f32}), shape_of(sum), false);
  return assign(result, [&](const Iterations& loop) {
    return tamed(apply(Op::kAdd, {own(sum, loop), converted(own(residual, loop), tl::f32)}), dtype);
  });
}

// ---- Whole loops

void Idioms::interleaved_loop() {
  const int64_t step = any_of({2, 2, 4});
  const Iterations loop = iterations({between(1, 9), friendly_ ? any_of({16, 64, 256}) : between(1, 70)});
  const Shape shape = {loop.extents[0], loop.extents[1] * step};
  const DType dtype = any_dtype();
  const Place to = new_box(dtype, shape, true);
  const Place from = percent(25) ? to : new_box(any_dtype(), shape, false);
  const auto element = [&](const Place& place, int64_t member) {
    const Term first = apply(Op::kMultiply, {loop.indices[1], constant(step)});
    return element_of(place, {loop.indices[0], apply(Op::kAdd, {first, constant(member)})});
  };
  Statement statement = {.kind = Kind::kParallel,
                         .interleaves = true,
                         .indices = {loop.indices[0].number, loop.indices[1].number},
                         .extents = loop.extents};
  for (int64_t member = 0; member < step; ++member) {
    const Term other = element(from, percent(90) ? step - 1 - member : 0);
    statement.body.push_back(assignment(element(to, member), tamed(converted(other, tl::i32), dtype)));
  }
  shuffle(statement.body);
  if (percent(10)) statement.body.pop_back();
  emit(statement);
}

void Idioms::finish(Place sum) {
  const Shape shape = shape_of(sum);
  stir(12);
  if (percent(20)) {
    const Place bias = new_box(any_of({tl::f16, tl::f32}), {shape[1]}, false);
    assign(sum, [&](const Iterations& loop) {
      return apply(Op::kAdd, {own(sum, loop), converted(element_of(bias, {loop.indices[1]}), tl::f32)});
    });
  }
  if (shape[1] % 2 == 0 && percent(15)) change_half(sum);
  const DType dtype = any_of({tl::f16, tl::f16, tl::bf16, tl::f32});
  if (percent(20) && store_with_residual(sum, dtype)) return;
  // A prime remainder keeps a result within every float type, and hides few faults.
  if (sketch_.rounds && percent(40)) {
    assign(sum, [&](Iterations loop) {
      loop.operands = {own(sum, loop)};
      return formula(loop, tl::f32, 1);
    });
  } else if (!sketch_.rounds && dtype != tl::f32) {
    assign(sum, [&](const Iterations& loop) {
      return apply(Op::kModulo, {converted(own(sum, loop), tl::i32), constant(61, tl::i32)});
    });
  }
  if (percent(25)) {
    const Place rounded = new_tile(percent(50) ? Space::kShared : Space::kFragment, dtype, shape);
    sum = transfer(sum, rounded).value_or(sum);
    if (percent(50)) {
      assign(sum, [&](const Iterations& loop) {
        const Op op = any_of({Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kMin, Op::kMax});
        return apply(op, {own(sum, loop), constant(between(2, 4), dtype)});
      });
    }
  }
  if (percent(12) && reshape(sum, new_patch(dtype, shape, true))) return;
  if (!percent(15) || !accumulate(sum)) transfer(sum, new_box(dtype, shape, true));
}

void Idioms::product_loop() {
  const int64_t rows = extents_[0];
  const int64_t columns = extents_[2];
  const DType dtype = factor_type(false);
  const tl::GemmOptions options = any_gemm_options(25);
  const auto load_a = [&] { return loaded(dtype, oriented(rows, extents_[1], options.transpose_a)); };
  const MaybePlace constant_a = percent(12) ? MaybePlace(load_a()) : std::nullopt;
  const Place sum = filled({rows, columns}, whole(percent(85) ? 0 : 1));
  const MaybePlace second = percent(10) ? MaybePlace(filled({rows, columns}, whole(0))) : std::nullopt;
  repeat(between(1, 7), 95, [&] {
    const Place a = constant_a ? *constant_a : load_a();
    for (const MaybePlace& to : {MaybePlace(sum), second})
      if (to) multiply(a, loaded(dtype, oriented(extents_[1], columns, options.transpose_b)), *to, options);
  });
  finish(sum);
}

void Idioms::attention_loop() {
  const int64_t count = extents_[0];
  const int64_t keys = extents_[1];
  const int64_t depth = friendly_ ? any_of({16, 32, 64}) : extents_[2];
  const DType dtype = factor_type(false);
  tl::GemmOptions first = any_gemm_options(8);
  first.clear = true;
  const tl::GemmOptions second = any_gemm_options(0);
  const Place queries = loaded(dtype, oriented(count, depth, first.transpose_a), 10);
  const Place sum = filled({count, extents_[2]}, whole(0));
  Rows rows;
  if (percent(65)) rows.top = filled({count}, sketch_.rounds ? lowest_score() : whole(between(-9, 0)));
  if (sketch_.rounds && percent(60)) rows.scale = apply(Op::kAbs, {uniform_real(tl::f32)});
  if (rows.top && percent(80)) rows.factor = filled({count}, whole(1));
  if (percent(rows.top ? 85 : 35)) rows.total = filled({count}, whole(between(0, 1)));

  repeat(between(1, 5), 95, [&] {
    const Place scores = new_tile(Space::kFragment, tl::f32, {count, keys});
    const auto load_values = [&] { return loaded(dtype, oriented(keys, extents_[2], second.transpose_b)); };
    const MaybePlace early_values = percent(30) ? MaybePlace(load_values()) : std::nullopt;
    multiply(queries, loaded(dtype, oriented(depth, keys, first.transpose_b)), scores, first);
    if (percent(15)) {
      const Place decay = loaded(dtype, {count, keys});
      assign(scores, [&](const Iterations& loop) {
        return apply(Op::kMultiply, {own(scores, loop), converted(own(decay, loop), tl::f32)});
      });
    }
    if (sketch_.rounds && percent(35))
      assign(scores, [&](const Iterations& loop) { return own(scores, loop) * score_scale(); });
    if (percent(55)) apply_mask(scores);
    if (rows.top) follow_maximum(scores, rows);
    stir();
    const Place weights = weigh(scores, rows, dtype);
    if (rows.factor) rescale(sum, *rows.factor);
    stir();
    multiply(weights, early_values ? *early_values : load_values(), sum, second);
  });
  for (const MaybePlace& row : {rows.top, rows.total})
    if (row && percent(80)) transfer(*row, new_box(tl::f32, {count}, true));
  if (sketch_.rounds && rows.total)
    assign(sum, [&](const Iterations& loop) { return normalized(own(sum, loop), own(*rows.total, loop)); });
  finish(sum);
}

}  // namespace tlc::fuzz
