// Puts a kernel in the form that the other passes rely on: allocations first and the rest in a tl.points,
// element accesses straight on their roots, no slices of slices, annotations on their allocations, and
// no clear before a product that can do it itself.
//
//   ^bb0(%m):                                  %acc = tl.alloc {layout = #l}
//     %acc = tl.alloc                          tl.points {
//     tl.annotate_layout %acc as #l     ->     ^bb0(%m):
//     tl.fill %zero, %acc                        tl.gemm %a, %b, %acc {clear}
//     tl.gemm %a, %b, %acc                     }
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/schedule/placement.h"
#include "compiler/tile/rewriting.h"

namespace tlc {
namespace {

LogicalResult resolve_target(tile::ProgramOp program) {
  if (!program.getTarget()) program.setTarget(StringRef(targets().front().name));
  const StringRef name = program.getTargetAttr().getValue();
  if (find_target(name) == nullptr)
    return mlir::emitError(program.getLoc()) << "unknown architecture " << name;
  return success();
}

void wrap_in_points(tile::KernelOp kernel) {
  Block* body = kernel.getBody();
  Block& outer = kernel.getRegion().emplaceBlock();
  for (const mlir::BlockArgument argument : body->getArguments())
    outer.addArgument(argument.getType(), argument.getLoc());
  auto builder = OpBuilder::atBlockBegin(&outer);
  auto points = tile::PointsOp::create(builder, kernel.getLoc());
  body->moveBefore(&points.getRegion(), points.getRegion().end());
  for (tile::AllocOp alloc : all_in<tile::AllocOp>(points))
    if (!alloc->getParentOfType<tile::ParallelOp>()) alloc->moveBefore(points);
}

void fold_slice(tile::SliceOp slice) {
  if (slice.getSource().getDefiningOp<tile::SliceOp>()) {
    OpBuilder builder(slice);
    const View outer(slice.getSource());
    SmallVector<int64_t> sizes(outer.offsets.size(), 0);
    for (auto [dim, size] : llvm::zip_equal(outer.dims, slice.getSizes())) sizes[dim] = size;
    const SmallVector<Value> offsets = outer.locate(builder, slice.getLoc(), slice.getOffsets());
    slice.getOffsetsMutable().assign(offsets);
    slice.getSourceMutable().assign(outer.root);
    slice.setSizes(sizes);
  }
  if (!is_global(slice) && slice.getType() == slice.getSource().getType())
    slice.replaceAllUsesWith(slice.getSource());
}

template <typename Access>
void fold_into_access(Access access) {
  OpBuilder builder(access);
  const View view(access.getBuffer());
  access.getIndicesMutable().assign(view.locate(builder, access.getLoc(), access.getIndices()));
  access.getBufferMutable().assign(view.root);
}

LogicalResult apply_annotation(tile::AnnotateLayoutOp annotation) {
  const Value tile = annotation.getTile();
  const Layout layout = annotation.getLayout().getValue();
  if (has_layout(tile) && layout_of(tile) != layout)
    return mlir::emitError(annotation.getLoc())
           << "'" << tile::name_of(tile) << "' is already annotated with another layout";
  set_layout(tile, layout, "annotated");
  annotation.erase();
  return success();
}

void fuse_clear(tile::FillOp fill) {
  const Value tile = fill.getBuffer();
  const bool zero =
      mlir::matchPattern(fill.getValue(), mlir::m_PosZeroFloat()) || mlir::isZeroInteger(fill.getValue());
  if (!zero || !is_fragment(tile) || !View(tile).is_whole()) return;
  Operation* next = fill->getNextNode();
  while (next != nullptr && !touches(next, tile)) next = next->getNextNode();
  auto gemm = llvm::dyn_cast_if_present<tile::GemmOp>(next);
  if (!gemm || gemm.getC() != tile || is_for_producer(fill)) return;
  if (placement_of(fill).value_or(Placement()).stage != placement_of(gemm).value_or(Placement()).stage ||
      placement_of(fill).value_or(Placement()).order > placement_of(gemm).value_or(Placement()).order)
    return;
  gemm.setClear(true);
  fill.erase();
}

}  // namespace

LogicalResult normalize(tile::KernelOp kernel) {
  if (failed(resolve_target(kernel.getParentOp()))) return failure();
  wrap_in_points(kernel);
  kernel.walk(fold_slice);
  kernel.walk(fold_into_access<tile::LoadOp>);
  kernel.walk(fold_into_access<tile::StoreOp>);
  kernel.walk([](tile::ParallelOp loop) {
    OpBuilder builder(loop);
    for (auto [index, extent] : llvm::zip_equal(loop.getBody()->getArguments(), loop.getExtents()))
      if (extent == 1) index.replaceAllUsesWith(tile::index_constant(builder, loop.getLoc(), 0));
  });
  for (const tile::AnnotateLayoutOp annotation : all_in<tile::AnnotateLayoutOp>(kernel))
    if (failed(apply_annotation(annotation))) return failure();
  for (const tile::FillOp fill : all_in<tile::FillOp>(kernel)) fuse_clear(fill);
  return success();
}

}  // namespace tlc
