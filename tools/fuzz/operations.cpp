// Random tile operations and parallel loops.
#include "tools/fuzz/operations.h"

#include <algorithm>
#include <numeric>

namespace tlc::fuzz {

constexpr int kDeepestDemand = 2;

// ---- Operands

MaybePlace Operations::existing(const Shape& shape, const Accept& accept) {
  for (const bool sliced : {false, true}) {
    for (size_t index = ready_.size(); index-- > 0;) {
      const Place place = ready_[index];
      if ((shape_of(place) != shape) != sliced || !accept(place) || percent(sliced ? 55 : 25)) continue;
      if (MaybePlace slice = slice_of(place, shape)) return slice;
    }
  }
  return std::nullopt;
}

MaybePlace Operations::source(const Shape& shape, int reuse) {
  MaybePlace found = percent(reuse) ? existing(shape, [](const Place&) { return true; }) : std::nullopt;
  if (found) return found;
  if (demand_ < kDeepestDemand && percent(35)) {
    ++demand_;
    found = compute(shape);
    --demand_;
  }
  return found ? found : new_box(any_dtype(), shape, false);
}

Place Operations::destination(const Shape& shape, DType dtype, Space space, bool strict) {
  const Accept accept = [&](const Place& place) {
    return place.writable &&
           (!strict || (buffer_of(place).dtype == dtype && buffer_of(place).space == space));
  };
  if (MaybePlace found = percent(strict ? 12 : 35) ? existing(shape, accept) : std::nullopt) return *found;
  for (const int64_t tile : outermost_tiles(sketch_))
    if (sketch_.buffers[tile].shape == shape && accept({{tile}}) && percent(10)) return {{tile}};
  return !strict && percent(12) ? new_box(dtype, shape, true) : new_tile(space, dtype, shape);
}

MaybePlace Operations::written(bool emitted, const Place& place) {
  if (!emitted) return std::nullopt;
  if (std::ranges::none_of(ready_,
                           [&](const Place& other) { return other.view.buffer == place.view.buffer; }))
    ready_.push_back(place);
  return place;
}

Term Operations::tamed(const Term& value, DType dtype) {
  if (sketch_.rounds && is_float(dtype)) return converted(value, dtype);
  Term small = apply(Op::kModulo, {converted(value, tl::i32), constant(any_of({3, 5, 7}), tl::i32)});
  if (is_signed(dtype)) small = apply(Op::kSubtract, {small, constant(2, tl::i32)});
  return converted(small, dtype);
}

Iterations Operations::iterations(const Shape& extents) {
  Iterations loop = {extents};
  for (size_t dim = 0; dim < extents.size(); ++dim) loop.indices.push_back(new_name(Name::Kind::kIndex));
  return loop;
}

bool Operations::emit_parallel(const Iterations& loop, Block body) {
  Statement statement = {.kind = Kind::kParallel, .extents = loop.extents, .body = std::move(body)};
  for (const Term& index : loop.indices) statement.indices.push_back(index.number);
  return emit(std::move(statement));
}

bool Operations::gather(const Place& from, const Place& to) {
  const Iterations loop = iterations(shape_of(from));
  const size_t dim = percent(80) ? 0 : loop.indices.size() - 1;
  const Iterations rows = {{loop.extents[dim]}, {loop.indices[dim]}};
  std::vector<Term> at = loop.indices;
  if (percent(40)) {
    const Term entry = converted(element_of(new_box(tl::i32, rows.extents, false), rows.indices), tl::i64);
    at[dim] = apply(Op::kModulo, {apply(Op::kAdd, {entry, at[dim]}), constant(loop.extents[dim])});
  } else if (percent(60)) {
    at[dim] = irregular_index(rows, loop.extents[dim]);
  }
  Term value = element_of(from, at);
  if (percent(50)) {
    const Term zero = constant(0, value.dtype);
    const Term wanted = percent(70) ? mask(rows) : condition(loop);
    value =
        apply(Op::kSelect, percent(70) ? std::vector{wanted, value, zero} : std::vector{wanted, zero, value});
  }
  return emit_parallel(loop,
                       {assignment(element_of(to, loop.indices), converted(value, buffer_of(to).dtype))});
}

MaybePlace Operations::transfer(const Place& from, const Place& to) {
  if (!is_tile(from) && buffer_of(to).space == Space::kShared && percent(10) && gather(from, to))
    return written(true, to);
  const Statement copy = {.kind = Kind::kCopy, .views = {from.view, to.view}};
  if (emit(copy)) return written(true, to);
  const Iterations loop = iterations(shape_of(from));
  const Term element = element_of(from, loop.indices);
  const DType dtype = buffer_of(to).dtype;
  const Term small = tamed(element, is_signed(element.dtype) ? dtype : element.dtype);
  if (from.writable && percent(50) &&
      emit_parallel(loop, {assignment(element, converted(small, element.dtype))}))
    return written(emit(copy), to);
  return written(emit_parallel(loop, {assignment(element_of(to, loop.indices), tamed(element, dtype))}), to);
}

MaybePlace Operations::tile_of(const Place& place) {
  return is_tile(place)
             ? place
             : transfer(place, destination(shape_of(place), buffer_of(place).dtype, any_space(), true));
}

// ---- Tile operations. Each makes a value of the given shape.

MaybePlace Operations::copy(const Shape& shape) {
  const MaybePlace from = source(shape);
  if (!from) return std::nullopt;
  const DType dtype = percent(65) ? buffer_of(*from).dtype : any_dtype();
  return transfer(*from,
                  destination(shape, dtype, is_tile(*from) || percent(40) ? any_space() : Space::kShared));
}

MaybePlace Operations::fill(const Place& to) {
  const DType dtype = buffer_of(to).dtype;
  const Term value = sketch_.rounds && is_float(dtype) && percent(30) ? uniform_real(dtype)
                     : percent(75)                                    ? constant(percent(75) ? 0 : 1, dtype)
                                                                      : converted(uniform_value(), dtype);
  return written(emit({.kind = Kind::kFill, .views = {to.view}, .terms = {value}}), to);
}

MaybePlace Operations::factor(const Shape& shape, DType dtype, int in_registers, int chained) {
  MaybePlace from;
  if (demand_ < kDeepestDemand && percent(chained)) {
    ++demand_;
    from = percent(75) ? gemm(shape, std::nullopt) : elementwise(shape);
    --demand_;
    in_registers *= 4;
  } else if (percent(30)) {
    from = existing(shape, [](const Place&) { return true; });
  }
  if (from && is_tile(*from) && buffer_of(*from).dtype == dtype) return from;
  if (!from) from = new_box(percent(90) ? dtype : any_dtype(), shape, false);
  const Space space = percent(in_registers) ? Space::kFragment : Space::kShared;
  if (!percent(10)) return transfer(*from, destination(shape, dtype, space, true));
  // A part of a larger tile.
  Shape larger = shape;
  larger[between(0, 1)] *= 2;
  const Place box = new_box(dtype, larger, false);
  const MaybePlace whole = transfer(box, new_tile(space, dtype, larger));
  return whole ? slice_of(*whole, shape) : std::nullopt;
}

DType Operations::factor_type(bool integer) {
  if (integer)
    return friendly_ ? any_of({tl::i8, tl::u8}) : any_of({tl::i8, tl::i8, tl::u8, tl::i16, tl::u16, tl::i32});
  if (sketch_.target->has(kFp8) && percent(idiomatic_ ? 8 : 20)) return any_of({tl::e4m3, tl::e5m2});
  return percent(idiomatic_ ? 6 : friendly_ ? 20 : 40) ? tl::f32 : any_of({tl::f16, tl::bf16});
}

bool Operations::can_accumulate(const Place& place) const {
  const Buffer& tile = buffer_of(place);
  return tile.space == Space::kFragment && (tile.dtype == tl::f32 || tile.dtype == tl::i32);
}

Place Operations::new_accumulator(const Shape& shape) {
  return destination(shape, percent(friendly_ ? 15 : 25) ? tl::i32 : tl::f32, Space::kFragment, true);
}

MaybePlace Operations::gemm(const Shape& shape, MaybePlace sum) {
  Statement product = {.kind = Kind::kGemm};
  tl::GemmOptions& options = product.gemm;
  options = {.transpose_a = percent(20), .transpose_b = percent(45)};
  if (percent(45)) options.policy = static_cast<tl::WarpPolicy>(between(0, 2));
  if (!sum) {
    sum = new_accumulator(shape);
    options.clear = percent(55);
    if (!options.clear && !fill(*sum)) return std::nullopt;
  }
  const DType dtype = factor_type(buffer_of(*sum).dtype == tl::i32);
  options.tf32 = dtype == tl::f32 && percent(55);
  const int64_t least = tl::dtype_bytes(dtype) == 1 ? 32 : 16;
  const int64_t depth = friendly_ ? any_of({extents_[1], extents_[1], least}) : any_of(extents_);
  // Only with both factors along the depth can wgmma take other types than those of 16 bits.
  if (tl::dtype_bytes(dtype) != 2 && percent(50))
    std::tie(options.transpose_a, options.transpose_b) = std::pair(false, true);
  const MaybePlace a =
      factor(options.transpose_a ? Shape{depth, shape[0]} : Shape{shape[0], depth}, dtype, 20, 35);
  const DType other = tl::dtype_bytes(dtype) == 1 && !sketch_.rounds && percent(30)
                          ? (is_float(dtype) ? any_of({tl::e4m3, tl::e5m2}) : any_of({tl::i8, tl::u8}))
                          : dtype;
  const MaybePlace b =
      a ? factor(options.transpose_b ? Shape{shape[1], depth} : Shape{depth, shape[1]}, other, 6, 6)
        : std::nullopt;
  if (!b) return std::nullopt;
  if (!options.transpose_a && !sketch_.rounds && percent(15))
    product.batches = std::gcd(shape[0], any_of({2, 3, 4}));
  product.views = {a->view, b->view, sum->view};
  return written(emit(product), *sum);
}

MaybePlace Operations::reduce(const Shape& from_shape, int axis, const Shape& shape, int axes) {
  MaybePlace from = source(from_shape, 85);
  from = from ? tile_of(*from) : std::nullopt;
  if (!from) return std::nullopt;
  const auto reduction = static_cast<Reduction>(between(0, 4));
  const Accept combines = [&](const Place& place) {
    return is_tile(place) && buffer_of(place).dtype != tl::boolean;
  };
  if (const MaybePlace old = percent(45) ? existing(shape, combines) : std::nullopt) {
    if (emit({.kind = Kind::kReduce,
              .views = {from->view, old->view},
              .reduction = reduction,
              .axis = axis,
              .axes = axes,
              .accumulate = percent(75)}))
      return old;
  }
  for (const DType dtype :
       {percent(70) ? buffer_of(*from).dtype : any_dtype(), any_of({tl::f32, tl::f32, tl::i32, tl::i64})}) {
    if (dtype == tl::boolean) continue;
    const Place to = new_tile(percent(80) ? Space::kFragment : Space::kShared, dtype, shape);
    if (emit({.kind = Kind::kReduce,
              .views = {from->view, to.view},
              .reduction = reduction,
              .axis = axis,
              .axes = axes}))
      return written(true, to);
  }
  return std::nullopt;
}

MaybePlace Operations::reduce_along_any_axis(const Shape& from_shape) {
  const int axis = static_cast<int>(between(0, std::ssize(from_shape) - 1));
  Shape shape = from_shape;
  const int axes = percent(25) ? static_cast<int>(between(1, std::ssize(shape) - axis)) : 1;
  std::fill_n(shape.begin() + axis, axes, 1);
  if (std::ssize(shape) > axes && percent(80)) shape.erase(shape.begin() + axis, shape.begin() + axis + axes);
  return reduce(from_shape, axis, shape, axes);
}

// ---- Parallel loops

Term Operations::irregular_index(const Iterations& loop, int64_t extent) {
  Term index = any_of(loop.indices);
  if (percent(15)) index = converted(aligned_element(loop), tl::i64);
  if (percent(50)) index = apply(percent(50) ? Op::kMultiply : Op::kDivide, {index, constant(between(2, 5))});
  if (percent(40)) index = apply(percent(50) ? Op::kAdd : Op::kSubtract, {index, any_of(loop.indices)});
  return apply(Op::kModulo, {apply(Op::kAdd, {index, constant(between(0, 2))}), constant(extent)});
}

Term Operations::aligned_element(const Iterations& loop) {
  std::vector<size_t> dims(loop.extents.size());
  std::iota(dims.begin(), dims.end(), 0);
  MaybePlace from;
  Shape shape;
  const bool broadcast = dims.size() > 1 && percent(35);
  const int axis = percent(65) ? static_cast<int>(dims.size()) - 1 : 0;
  if (broadcast) dims.erase(dims.begin() + axis);
  if (percent(12)) std::ranges::reverse(dims);
  std::vector<Term> indices;
  for (const size_t dim : dims) {
    shape.push_back(loop.extents[dim]);
    indices.push_back(loop.indices[dim]);
  }
  if (broadcast && dims.size() == 1 && percent(45)) from = reduce(loop.extents, axis, shape);
  if (!from) from = source(shape, 80);
  if (from && percent(50)) from = tile_of(*from);
  return from ? element_of(*from, indices) : loop.indices[0];
}

Term Operations::leaf(const Iterations& loop) {
  if (loop.own && percent(35)) return *loop.own;
  if (!loop.indices.empty() && percent(65)) return aligned_element(loop);
  if (ready_.empty() || percent(50))
    return loop.indices.empty() || percent(50) ? uniform_value() : any_of(loop.indices);
  const Place from = any_of(ready_);
  std::vector<Term> indices;
  for (const int64_t extent : shape_of(from))
    indices.push_back(loop.indices.empty() ? slice_index(extent) : irregular_index(loop, extent));
  return element_of(from, indices);
}

Term Operations::slice_index(int64_t extent) {
  return percent(60) ? constant(between(0, extent - 1)) : uniform_index(extent);
}

Term Operations::mask(const Iterations& loop) {
  const auto position = [&](size_t dim) {
    const Term base = apply(Op::kMultiply, {any_of(counters_).index, constant(loop.extents[dim])});
    return percent(70) ? apply(Op::kAdd, {base, loop.indices[dim]}) : loop.indices[dim];
  };
  const size_t last = loop.indices.size() - 1;
  return apply(Op::kLess,
               {position(last),
                percent(50) ? position(0) : new_name(Name::Kind::kSize, between(0, 2 * loop.extents[last]))});
}

Term Operations::condition(const Iterations& loop) {
  if (percent(10)) return apply(any_of({Op::kAnd, Op::kOr}), {condition(loop), condition(loop)});
  if (percent(15)) return apply(Op::kNot, {condition(loop)});
  if (!loop.indices.empty() && percent(45)) return mask(loop);
  if (sketch_.rounds && percent(70)) return real_condition(loop);
  Term value = leaf(loop);
  if (value.dtype == tl::boolean) return value;
  return apply(percent(75) ? Op::kLess : Op::kEqual, {value, constant(between(1, 2), value.dtype)});
}

Term Operations::expression(const Iterations& loop, DType dtype, int depth) {
  if (dtype == tl::boolean) return condition(loop);
  if (sketch_.rounds && is_float(dtype)) return formula(loop, dtype, depth);
  if (depth == 0 || percent(15)) {
    const Term value = leaf(loop);
    return converted(is_signed(value.dtype) && !is_signed(dtype) ? apply(Op::kAbs, {value}) : value, dtype);
  }
  if (percent(4)) {
    const Term word = expression(loop, any_of({tl::i8, tl::u8, tl::i32, tl::u32}), 0);
    return {Op::kUnpack,
            dtype,
            any_of({2, 4, 4}),
            {word, loop.indices.empty() ? constant(0) : any_of(loop.indices)}};
  }
  const Term left = expression(loop, dtype, depth - 1);
  if (dtype == tl::i32 && percent(5)) return apply(Op::kPtxAdd, {left, expression(loop, dtype, 0)});
  if (is_signed(dtype) && percent(10)) return apply(any_of({Op::kNegate, Op::kAbs}), {left});
  if (!is_float(dtype) && percent(12))
    return apply(any_of({Op::kDivide, Op::kModulo}), {left, constant(between(2, 5), dtype)});
  const Term right = percent(25) ? constant(between(0, 3), dtype) : expression(loop, dtype, depth - 1);
  if (percent(18)) return apply(Op::kSelect, {condition(loop), left, right});
  return apply(any_of({Op::kAdd, Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kMultiply, Op::kMin, Op::kMax}),
               {left, right});
}

DType Operations::working_type(DType dtype) {
  return percent(60) ? dtype : any_of({tl::f32, tl::f32, tl::i32, tl::i64});
}

Block Operations::summation(Term& value) {
  const Term total = new_variable(any_of({tl::f32, tl::i32}));
  const Term index = new_name(Name::Kind::kIndex);
  const Term addend = apply(Op::kMax, {converted(value, total.dtype), converted(index, total.dtype)});
  value = total;
  return {{.kind = Kind::kVariable, .terms = {total, constant(0, total.dtype)}},
          {.kind = Kind::kSerial,
           .terms = {constant(0), slice_index(4)},
           .as_while = percent(50),
           .indices = {index.number},
           .body = {assignment(total, apply(Op::kAdd, {total, addend}))}}};
}

MaybePlace Operations::elementwise(const Shape& shape) {
  const DType wanted = any_dtype();
  return update(destination(shape, wanted, any_space()));
}

MaybePlace Operations::update(const Place& to) {
  const Shape shape = shape_of(to);
  const bool has_value = !is_tile(to) || std::ranges::any_of(ready_, [&](const Place& p) {
    return p.view.buffer == to.view.buffer;
  });
  Iterations loop = iterations(shape);
  std::vector<Term> at = loop.indices;
  if (has_value && percent(8)) at.back() = apply(Op::kSubtract, {constant(shape.back() - 1), at.back()});
  if (percent(6)) {
    std::ranges::reverse(loop.indices);
    std::ranges::reverse(loop.extents);
  }
  if (has_value && percent(15)) {
    int64_t& extent = loop.extents[between(0, std::ssize(shape) - 1)];
    extent = between(1, extent);
  }
  const Term target = element_of(to, at);
  if (has_value) loop.own = target;

  const DType dtype = working_type(target.dtype);
  Term value = expression(loop, dtype, static_cast<int>(between(1, 2)));
  const Block before = percent(6) ? summation(value) : Block();
  const std::optional<Term> guard =
      percent(has_value ? 25 : 5) ? std::optional(condition(loop)) : std::nullopt;
  const MaybePlace second =
      percent(10) ? MaybePlace(new_tile(any_space(), target.dtype, loop.extents)) : std::nullopt;
  for (const Term& result : {converted(value, target.dtype), tamed(value, target.dtype)}) {
    Block body = before;
    body.push_back(assignment(target, result));
    if (guard) {
      const Block otherwise = has_value ? Block() : Block{assignment(target, constant(1, target.dtype))};
      body.back() = {.kind = Kind::kWhen, .terms = {*guard}, .body = {body.back()}, .otherwise = otherwise};
    }
    if (second) body.push_back(assignment(element_of(*second, loop.indices), target));
    if (!emit_parallel(loop, body)) continue;
    if (second) written(true, *second);
    return written(true, to);
  }
  return std::nullopt;
}

MaybePlace Operations::compute(const Shape& shape) {
  if (shape.size() == 2 && percent(friendly_ ? 45 : 25)) return gemm(shape, std::nullopt);
  if (percent(8)) {
    const DType dtype = any_dtype();
    return fill(destination(shape, dtype, any_space()));
  }
  return percent(50) ? copy(shape) : elementwise(shape);
}

}  // namespace tlc::fuzz
