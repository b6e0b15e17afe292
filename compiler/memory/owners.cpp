#include "compiler/memory/owners.h"

#include "compiler/analysis/linear.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/select/copies.h"

namespace tlc {
namespace {

// The tile's dimension that follows one of a layout, from a start that is a multiple of a period; or kNoDim.
using Follower = llvm::function_ref<int(int dim, int64_t period)>;

mlir::DenseI64ArrayAttr owners_under(const Layout& layout, Operation* op, Follower follower) {
  SmallVector<int64_t> owners;
  for (const Axis axis : {Axis::Lane, Axis::Warp}) {
    for (const Digit& digit : layout.digits(axis)) {
      const int dim = digit.is_replica() ? kNoDim : follower(digit.dim, digit.stride * digit.extent);
      if (dim == kNoDim) return {};
      owners.append({digit.extent, dim, digit.stride});
    }
  }
  return mlir::DenseI64ArrayAttr::get(op->getContext(), owners);
}

mlir::DenseI64ArrayAttr owners_in_loop(const Access& access, tile::ParallelOp loop) {
  const Layout layout = loop.getLayoutAttr().getValue();
  // In ldmatrix and stmatrix, a lane gives the address of other lanes' elements.
  if (matrix_dims(layout)) return {};
  return owners_under(layout, loop, [&](int dim, int64_t period) {
    for (const auto [tile_dim, index] : llvm::enumerate(indices_of(access.op))) {
      Linear rest = Linear::of(index);
      if (rest.take(loop.getBody()->getArgument(dim)) == 1 && rest.divisor() % period == 0)
        return static_cast<int>(tile_dim);
    }
    return kNoDim;
  });
}

}  // namespace

mlir::DenseI64ArrayAttr owners_of(const Access& access) {
  if (auto copy = dyn_cast<tile::CopyOp>(access.op); copy && copy.getUnit() == tile::CopyUnit::CpAsync) {
    const View tile(access.buffer);
    return owners_under(layout_of_runs(copy), copy, [&](int dim, int64_t period) {
      return tile.is_whole() || tile.offset_is_multiple(tile.dims[dim], period) ? tile.dims[dim] : kNoDim;
    });
  }
  const auto loop = access.op->getParentOfType<tile::ParallelOp>();
  return loop && isa<tile::LoadOp, tile::StoreOp>(access.op) ? owners_in_loop(access, loop) : nullptr;
}

}  // namespace tlc
