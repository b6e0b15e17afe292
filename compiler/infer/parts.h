// The results of a reduction before the threads that share a line have combined them: a part for each.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

class Parts {
 public:
  // Nothing unless the reduction is of a matrix, to several results that each have several parts.
  static std::optional<Parts> of(tile::PartialReduceOp reduce);

  // The layout that whole results have, as a vector.
  [[nodiscard]] Layout layout_of_results() const { return layout_.project({1 - axis_}); }
  [[nodiscard]] bool spans_warps() const;
  // A fragment for the parts of a vector of results, or of the reduction's own destination.
  Value allocate(Value whole) const;
  // Makes a loop over the results run over their parts, with these fragments of parts for those of results.
  void widen(tile::ParallelOp loop, const DenseMap<Value, Value>& replacements) const;
  // The subscripts of a result's part.
  [[nodiscard]] SmallVector<Value, 2> at(Value result, Value part) const;

 private:
  Parts(tile::PartialReduceOp reduce, Layout layout);

  Operation* reduce_;
  int axis_;
  Layout layout_;
  SmallVector<int64_t, 2> shape_;
};

}  // namespace tlc
