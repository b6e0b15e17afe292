// A fragment that only reductions read is never held: as a loop writes its elements, each thread folds them
// into its own partial results.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// For a tl.reduce or a tl.partial_reduce: each dimension of the source, or kNoDim for one that it reduces.
DimMap kept_dims(Operation* reduction);

struct Folding {
  tile::Reduction kind;
  Type element;  // in which terms combine
  DimMap kept;

  // The layout of the partial results. It keeps two of a thread's many terms apart, so that two chains of
  // instructions fill the pipeline.
  [[nodiscard]] Layout partial_layout(const Layout& terms) const;
  bool operator==(const Folding&) const = default;
};

std::optional<Folding> folding_of(Value fragment);

}  // namespace tlc
