// Draws tile operations and parallel loops by demand: one that needs an operand takes a tile that is in
// scope or a slice of one, or has it made by another random statement. Each gives the place that it wrote,
// or nothing if its statement would have made the sketch invalid.
#pragma once

#include "tools/fuzz/draft.h"

namespace tlc::fuzz {

using MaybePlace = std::optional<Place>;

inline Statement assignment(Term target, Term value) {
  return {.kind = Kind::kAssign, .terms = {std::move(target), std::move(value)}};
}

// The iterations of a parallel loop; with no indices, a scalar statement.
struct Iterations {
  Shape extents;
  std::vector<Term> indices;
  std::optional<Term> own;     // the element that each writes, if it already has a value
  std::vector<Term> operands;  // elements that a formula is mostly to be made of
};

class Operations : protected Draft {
 protected:
  using Draft::Draft;
  using Accept = std::function<bool(const Place&)>;

  bool is_tile(const Place& place) const { return buffer_of(place).space != Space::kTensor; }
  // A place in scope that has the shape, or else a slice of one. The newer are tried first.
  MaybePlace existing(const Shape& shape, const Accept& accept);
  MaybePlace source(const Shape& shape, int reuse = 60);
  MaybePlace written(bool emitted, const Place& place);
  // Brings any value into the range of every type. A sketch that rounds needs that for no float.
  Term tamed(const Term& value, DType dtype);
  // A copy, of smaller values if need be.
  MaybePlace transfer(const Place& from, const Place& to);
  MaybePlace fill(const Place& to);
  bool can_accumulate(const Place& place) const;
  Place new_accumulator(const Shape& shape);
  MaybePlace gemm(const Shape& shape, MaybePlace sum);
  MaybePlace reduce_along_any_axis(const Shape& from_shape);
  Term slice_index(int64_t extent);
  Term condition(const Iterations& loop);
  Term expression(const Iterations& loop, DType dtype, int depth);
  // An expression of a float type, for a sketch that rounds.
  Term formula(const Iterations& loop, DType dtype, int depth);
  Term familiar_formula(const Iterations& loop, const Term& x);
  // The type to compute in for a result of `dtype`.
  DType working_type(DType dtype);
  MaybePlace update(const Place& to);
  // A transpose, a reshape, a scan, an argmax or a reduction by a function.
  MaybePlace rearrange(const Place& from);
  // A sort, a triangular inverse, or a copy through 4 bits.
  MaybePlace call_library(const Place& from);
  // Adds a tile to a tensor that the grid points may share.
  bool accumulate(const Place& from);
  // Atomics on elements: one for the point, one for each element of a place, or a histogram.
  void update_atomically();
  MaybePlace compute(const Shape& shape);
  Iterations iterations(const Shape& extents);
  bool emit_parallel(const Iterations& loop, Block body);
  DType factor_type(bool integer);
  // As in a causal mask, or at the end of a sequence.
  Term mask(const Iterations& loop);
  Space any_space() { return percent(60) ? Space::kFragment : Space::kShared; }

 private:
  Place shared_box(DType dtype, const Shape& shape);
  // Somewhere to write: a tile that is in use or has been, a slice of one, a box of a tensor, or a new tile.
  Place destination(const Shape& shape, DType dtype, Space space, bool strict = false);
  MaybePlace tile_of(const Place& place);
  MaybePlace copy(const Shape& shape);
  // A load whose rows are reordered or left out.
  bool gather(const Place& from, const Place& to);
  MaybePlace factor(const Shape& shape, DType dtype, int in_registers, int chained);
  MaybePlace reduce(const Shape& from_shape, int axis, const Shape& shape, int axes = 1);
  Term irregular_index(const Iterations& loop, int64_t extent);
  // An element that follows some of the loop's indices: all, all in another order, or all but one.
  Term aligned_element(const Iterations& loop);
  Term leaf(const Iterations& loop);
  Term real_leaf(const Iterations& loop, DType dtype);
  Term real_condition(const Iterations& loop);
  // The statements that lead up to `value`: a sum in a variable, over a serial loop.
  Block summation(Term& value);
  MaybePlace elementwise(const Shape& shape);

  int demand_ = 0;  // how many statements wait for the operand that is being made
};

}  // namespace tlc::fuzz
