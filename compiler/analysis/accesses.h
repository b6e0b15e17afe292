// Which buffers a statement reads and writes.
#pragma once

#include "compiler/analysis/views.h"

namespace tlc {

struct Access {
  Operation* op;
  Value buffer;  // the operand
  Value root;
  bool writes;
};

// Those of `op` and everything in it, in program order, less those to variables declared inside it.
SmallVector<Access> accesses(Operation* op);

// The operations that access a root, through any view.
SmallVector<Access> accesses_to(Value root);

bool touches(Operation* op, Value root);
bool writes(Operation* op, Value root);

// The indices of a tl.load, tl.store or tl.atomic.
ValueRange indices_of(Operation* access);

// For a load or store in a parallel loop that visits each element of a tile by plain indices: the loop
// dimension that each dimension of the tile follows. Dimensions of extent 1 follow none.
std::optional<DimMap> regular_map(const Access& access, tile::ParallelOp loop);

// Whether a load or store is of the element of a fragment that has its parallel loop's own indices.
bool is_own_element(const Access& access);

// Whether it is a tl.atomic or a tl.copy whose updates need no order among themselves.
bool commutes(Operation* op);

// Whether a store or copy writes different elements of its tensor in each iteration of the serial loops
// around it.
bool iterations_are_disjoint(const Access& access);

template <typename Op>
SmallVector<Op> all_in(Operation* scope) {
  SmallVector<Op> found;
  scope->walk([&](Op op) { found.push_back(op); });
  return found;
}

template <typename... Ops>
bool contains(Operation* scope) {
  return scope
      ->walk([](Operation* op) {
        return isa<Ops...>(op) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

}  // namespace tlc
