// Puts a kernel's allocations first and the rest in a tl.points. This follows CSE, which would remove the
// tl.points of a kernel that has no effect.
//
//   ^bb0(%m):                        %acc = tl.alloc
//     %acc = tl.alloc        ->      tl.points {
//     tl.fill %zero, %acc            ^bb0(%m):
//                                      tl.fill %zero, %acc
//                                    }
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"

namespace tlc {

LogicalResult wrap_in_points(tile::KernelOp kernel) {
  Block* body = kernel.getBody();
  Block& outer = kernel.getRegion().emplaceBlock();
  for (const mlir::BlockArgument argument : body->getArguments())
    outer.addArgument(argument.getType(), argument.getLoc());
  auto builder = OpBuilder::atBlockBegin(&outer);
  auto points = tile::PointsOp::create(builder, kernel.getLoc());
  body->moveBefore(&points.getRegion(), points.getRegion().end());
  for (tile::AllocOp alloc : all_in<tile::AllocOp>(points))
    if (!alloc->getParentOfType<tile::ParallelOp>()) alloc->moveBefore(points);
  return success();
}

}  // namespace tlc
