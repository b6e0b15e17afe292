// Random atomics, and the statements that the language makes of simpler ones.
#include <algorithm>
#include <numeric>

#include "tools/fuzz/operations.h"

namespace tlc::fuzz {

MaybePlace Operations::rearrange(const Place& from) {
  Shape shape = shape_of(from);
  Statement statement = {
      .kind = any_of({Kind::kPermute, Kind::kReshape, Kind::kScan, Kind::kReduce, Kind::kReduce})};
  statement.axis = static_cast<int>(between(0, std::ssize(shape) - 1));
  DType dtype = percent(70) ? buffer_of(from).dtype : any_dtype();
  if (statement.kind == Kind::kPermute) {
    std::ranges::reverse(shape);
  } else if (statement.kind == Kind::kReshape) {
    const int64_t factor = std::gcd(elements(shape), any_of({1, 2, 4, 6, 16}));
    shape = {factor, elements(shape) / factor};
    shuffle(shape);
  } else if (statement.kind == Kind::kScan) {
    statement.reverse = percent(30);
    dtype = any_of({tl::f32, tl::f32, tl::i32, tl::i64, tl::f16});
  } else {
    if (!is_tile(from)) return std::nullopt;
    statement.reduction = any_of({Reduction::kArgMax, Reduction::kArgMin, Reduction::kOwnSum});
    dtype = statement.reduction == Reduction::kOwnSum ? tl::f32 : any_of({tl::i32, tl::i64, tl::u16});
    shape[statement.axis] = 1;
    if (shape.size() > 1 && percent(70)) shape.erase(shape.begin() + statement.axis);
  }
  const Place to = destination(shape, dtype, any_space(), true);
  statement.views = {from.view, to.view};
  return written(emit(statement), to);
}

MaybePlace Operations::call_library(const Place& from) {
  const Shape shape = shape_of(from);
  const bool is_square = shape.size() == 2 && shape[0] == shape[1];
  Statement statement = {.kind = is_square && percent(60)               ? Kind::kInvert
                                 : shape.back() % 2 == 0 && percent(40) ? Kind::kNarrow
                                                                        : Kind::kSort,
                         .reduction = percent(40) ? Reduction::kArgMax : Reduction::kMax,
                         .axis = static_cast<int>(between(0, std::ssize(shape) - 1)),
                         .narrow = any_of({tl::i4, tl::u4, tl::e2m1}),
                         .reverse = percent(50)};
  const Place to = destination(
      shape, statement.kind == Kind::kSort && statement.reduction == Reduction::kArgMax ? tl::i32 : tl::f32,
      any_space(), true);
  statement.views = {from.view, to.view};
  return written(emit(statement), to);
}

// It never becomes ready, so nothing else reads or writes it.
Place Operations::shared_box(DType dtype, const Shape& shape) {
  const Place box = new_box(dtype, shape, false);
  Shape& strides = sketch_.buffers[box.view.buffer].strides;
  if (std::ranges::count(strides, 0) > 0) strides.clear();
  return box;
}

bool Operations::accumulate(const Place& from) {
  const Place to =
      shared_box(any_of({tl::f32, tl::f32, tl::f32, tl::f16, tl::bf16, tl::i32, tl::i64}), shape_of(from));
  return emit({.kind = Kind::kCopy, .views = {from.view, to.view}, .accumulate = true});
}

void Operations::update_atomically() {
  Statement atomic = {
      .kind = Kind::kAtomic,
      .reduction = any_of({Reduction::kSum, Reduction::kSum, Reduction::kMax, Reduction::kMin})};
  const DType dtype = atomic.reduction == Reduction::kSum && percent(20)
                          ? tl::f16
                          : any_of({tl::f32, tl::i32, tl::u32, tl::i64});
  const bool collides = percent(50);
  const Shape shape = collides ? Shape{between(1, 40)} : any_shape();
  const MaybePlace to = percent(40) ? fill(new_tile(Space::kShared, dtype, shape))
                        : collides  ? shared_box(dtype, shape)
                                    : new_box(dtype, shape, true);
  if (!to) return;
  if (percent(20)) {
    std::vector<Term> at;
    for (const int64_t extent : shape) at.push_back(slice_index(extent));
    atomic.terms = {element_of(*to, at), tamed(uniform_value(), dtype)};
    if (!collides && !variables_.empty()) atomic.terms.push_back(any_of(variables_));
    emit(atomic);
    return;
  }
  const Iterations loop = iterations(collides ? any_shape() : shape);
  const Term target = element_of(*to, collides ? std::vector{irregular_index(loop, shape[0])} : loop.indices);
  atomic.terms = {target, tamed(expression(loop, sketch_.rounds ? dtype : tl::i32, 1), dtype)};
  const MaybePlace old =
      collides || percent(30) ? std::nullopt : MaybePlace(new_tile(any_space(), dtype, shape));
  if (old) atomic.terms.push_back(element_of(*old, loop.indices));
  if (emit_parallel(loop, {atomic}) && old) written(true, *old);
}

}  // namespace tlc::fuzz
