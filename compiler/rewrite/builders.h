// Building blocks for passes that add statements to tile IR.
#pragma once

#include "compiler/tile/schedule_ops.h"

namespace tlc::tile {

// A new tile or variable of the kernel that holds `user`. It serves `origin`, and is named after it.
Value allocate_for(Operation* user, BufferType type, Value origin, const llvm::Twine& suffix);
// The same, with the shape and elements of `like`.
Value allocate_like(Operation* user, Value like, Space space, const llvm::Twine& suffix);

Value index_constant(OpBuilder& builder, Location location, int64_t value);

// Element accesses through any view.
Value load_element(OpBuilder& builder, Location location, Value buffer, ValueRange indices);
void store_element(OpBuilder& builder, Location location, Value value, Value buffer, ValueRange indices);

ParallelOp build_parallel(OpBuilder& builder, Location location, ArrayRef<int64_t> extents,
                          llvm::function_ref<void(ValueRange)> body);
// A copy between views that do not overlap, as a parallel loop.
ParallelOp build_copy_loop(OpBuilder& builder, Location location, Value source, Value destination);

// The same for a tl.copy, which may add.
ParallelOp build_copy_loop(OpBuilder& builder, CopyOp copy);

// Moves before the loop the arithmetic that is the same in all of its iterations.
void hoist_invariants(ParallelOp loop);

// Makes every access inside `scope` to `from` go to `to`, a buffer of the same shape.
void redirect(Operation* scope, Value from, Value to);

// The term of a reduction for `value`, an element of type `element`: its magnitude, if the kind asks for
// that.
Value magnitude_for(OpBuilder& builder, Location location, Reduction kind, Type element, Value value);
inline Reduction without_magnitude(Reduction kind) {
  return kind == Reduction::AbsSum ? Reduction::Sum : kind == Reduction::AbsMax ? Reduction::Max : kind;
}
// How two partial results of a reduction combine, for elements of type `element`.
Value combine(OpBuilder& builder, Location location, Reduction kind, Type element, Value a, Value b);

}  // namespace tlc::tile
