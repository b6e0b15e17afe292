#include "compiler/memory/owners.h"

#include "compiler/analysis/linear.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/select/copies.h"

namespace tlc {
namespace {

// Numbers that name the buffer's dimension that follows one of a layout, and its start modulo a period. None
// if there is no such dimension.
using Follower = llvm::function_ref<SmallVector<int64_t>(int dim, int64_t period)>;

mlir::DenseI64ArrayAttr owners_under(const Layout& layout, Operation* op, Follower follower) {
  SmallVector<int64_t> owners;
  for (const Axis axis : {Axis::Lane, Axis::Warp}) {
    for (const Digit& digit : layout.digits(axis)) {
      if (digit.is_replica()) return {};
      const SmallVector<int64_t> followed = follower(digit.dim, digit.stride * digit.extent);
      if (followed.empty()) return {};
      owners.append({digit.extent, digit.stride, std::ssize(followed)});
      owners.append(followed);
    }
  }
  return mlir::DenseI64ArrayAttr::get(op->getContext(), owners);
}

// Whether it has one value throughout a grid point.
bool is_fixed(Value value) {
  Operation* scope = value.getParentBlock()->getParentOp();
  while (scope != nullptr && !isa<scf::ForOp, tile::ParallelOp>(scope)) scope = scope->getParentOp();
  return scope == nullptr;
}

mlir::DenseI64ArrayAttr owners_in_loop(const Access& access, tile::ParallelOp loop) {
  const Layout layout = loop.getLayoutAttr().getValue();
  // In ldmatrix and stmatrix, a lane gives the address of other lanes' elements.
  if (matrix_dims(layout)) return {};
  return owners_under(layout, loop, [&](int dim, int64_t period) {
    for (const auto [buffer_dim, index] : llvm::enumerate(indices_of(access.op))) {
      Linear rest = Linear::of(index);
      if (rest.take(loop.getBody()->getArgument(dim)) != 1) continue;
      SmallVector<int64_t> followed = {static_cast<int64_t>(buffer_dim)};
      // Only accesses of one point conflict on a tensor, so they may share any start.
      for (const auto& [term, coefficient] : llvm::to_vector(rest.terms))
        if (is_global(access.root) && coefficient % period != 0 && is_fixed(term))
          followed.append({reinterpret_cast<intptr_t>(term.getAsOpaquePointer()), rest.take(term)});
      if (rest.divisor() % period == 0) return followed;
    }
    return SmallVector<int64_t>();
  });
}

}  // namespace

mlir::DenseI64ArrayAttr owners_of(const Access& access) {
  if (auto copy = dyn_cast<tile::CopyOp>(access.op); copy && copy.getUnit() == tile::CopyUnit::CpAsync) {
    if (is_global(access.root)) return {};
    const View tile(access.buffer);
    return owners_under(layout_of_runs(copy), copy, [&](int dim, int64_t period) {
      const bool follows = tile.is_whole() || tile.offset_is_multiple(tile.dims[dim], period);
      return SmallVector<int64_t>(follows ? 1 : 0, tile.dims[dim]);
    });
  }
  const auto loop = access.op->getParentOfType<tile::ParallelOp>();
  return loop && isa<tile::LoadOp, tile::StoreOp>(access.op) ? owners_in_loop(access, loop) : nullptr;
}

}  // namespace tlc
