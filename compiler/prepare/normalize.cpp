// Puts a kernel in the form that the other passes rely on: element accesses straight on their roots, no
// slices of slices, annotations on their allocations, loop bounds that cannot wrap, and no clear before a
// product that can do it itself.
//
//   %acc = tl.alloc
//   tl.annotate_layout %acc as #l     ->     %acc = tl.alloc {layout = #l}
//   tl.fill %zero, %acc                      tl.gemm %a, %b, %acc {clear}
//   tl.gemm %a, %b, %acc
#include <numeric>

#include "compiler/analysis/linear.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/prepare/restrictions.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

LogicalResult resolve_target(tile::ProgramOp program) {
  if (!program.getTarget()) program.setTarget(StringRef(targets().front().name));
  const StringRef name = program.getTargetAttr().getValue();
  if (find_target(name) == nullptr)
    return mlir::emitError(program.getLoc()) << "unknown architecture " << name;
  return success();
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

// An atomic that orders other accesses counts as one of each, so that no pass moves them across it.
void complete_atomic(tile::AtomicOp atomic) {
  if (atomic.getOld() && atomic.getOld().hasOneUse()) {
    Operation* unused = atomic.getOld().getDefiningOp();
    atomic.getOldMutable().clear();
    unused->erase();
  }
  if (atomic.getOrder() == tile::Order::Relaxed) return;
  const tile::KernelOp kernel = kernel_of(atomic);
  for (const Value tensor : kernel->getParentOfType<tile::ProgramOp>().getOps<tile::TensorOp>())
    if (writes(kernel, tensor)) atomic.getOrderedMutable().append(tensor);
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

// In `Var score = a * b; score += c`, the product goes straight to the sum, so that the two can fuse.
void forward_variable(tile::AllocOp variable) {
  if (!variable->getParentOfType<tile::ParallelOp>() || !element_of(variable).isF32()) return;
  tile::StoreOp last;
  const DenseSet<Operation*> users(variable->user_begin(), variable->user_end());
  if (llvm::any_of(users, [&](Operation* user) {
        return user->getBlock() != variable->getBlock() || !isa<tile::LoadOp, tile::StoreOp>(user);
      }))
    return;
  SmallVector<Operation*> in_order(users.begin(), users.end());
  llvm::sort(in_order, [](Operation* first, Operation* second) { return first->isBeforeInBlock(second); });
  if (in_order.empty() || !isa<tile::StoreOp>(in_order.front())) return;
  for (Operation* user : in_order) {
    if (auto store = dyn_cast<tile::StoreOp>(user))
      last = store;
    else
      user->getResult(0).replaceAllUsesWith(last.getValue());
  }
  for (Operation* user : in_order) user->erase();
  variable.erase();
}

// (64 n + j) / 128 is the same for all j under 64, so what it selects is read once. A remainder keeps its
// form, by which its range is known.
void drop_index_from_quotient(arith::FloorDivSIOp quotient) {
  const int64_t divisor = mlir::getConstantIntValue(quotient.getRhs()).value_or(0);
  auto loop = quotient->getParentOfType<tile::ParallelOp>();
  if (!loop || divisor <= 0 || llvm::any_of(quotient->getUsers(), llvm::IsaPred<arith::MulIOp>)) return;
  for (const auto [index, extent] : llvm::zip_equal(loop.getBody()->getArguments(), loop.getExtents())) {
    Linear rest = Linear::of(quotient.getLhs());
    if (rest.take(index) != 1) continue;
    // Only a power of two still divides a number that has wrapped.
    const int64_t common = std::gcd(rest.divisor(), divisor);
    if (extent > (common & -common)) continue;
    OpBuilder builder(quotient);
    quotient.getLhsMutable().assign(rest.build(builder, quotient.getLoc()));
  }
}

// Steps, peeling and splitting all compute with a loop's bounds. Where that could wrap, it counts from 0.
void count_from_zero(scf::ForOp loop, Ranges& ranges) {
  constexpr int64_t kFar = int64_t{1} << 61;  // more iterations than can ever run
  const auto is_near = [&](Value bound) { return ranges.of(bound).within(-kFar, kFar); };
  if ((!pipeline_of(loop) && mlir::isOneInteger(loop.getStep())) ||
      llvm::all_of(loop->getOperands(), is_near))
    return;
  OpBuilder builder(loop);
  const Location location = loop.getLoc();
  // An end that is far only on the side where nothing runs can be moved up to the start.
  if (is_near(loop.getLowerBound()) && is_near(loop.getStep()) &&
      ranges.of(loop.getUpperBound()).high <= kFar)
    return loop.setUpperBound(
        arith::MaxSIOp::create(builder, location, loop.getUpperBound(), loop.getLowerBound()));
  const Value zero = tile::index_constant(builder, location, 0);
  const Value one = tile::index_constant(builder, location, 1);
  const Value start = loop.getLowerBound();
  const Value span = arith::SubIOp::create(builder, location, loop.getUpperBound(), start);
  Value last = arith::SubIOp::create(builder, location, span, one);
  last = builder.createOrFold<arith::DivUIOp>(location, last, loop.getStep());
  last = arith::MinUIOp::create(builder, location, last, tile::index_constant(builder, location, kFar));
  const Value count = arith::AddIOp::create(builder, location, last, one);
  const Value runs =
      arith::CmpIOp::create(builder, location, arith::CmpIPredicate::slt, start, loop.getUpperBound());
  const Value end = arith::SelectOp::create(builder, location, runs, count, zero);

  builder.setInsertionPointToStart(loop.getBody());
  auto travelled = arith::MulIOp::create(builder, location, loop.getInductionVar(), loop.getStep());
  loop.getInductionVar().replaceAllUsesExcept(arith::AddIOp::create(builder, location, travelled, start),
                                              travelled);
  loop->setOperands({zero, end, one});
  ranges = Ranges();
}

}  // namespace

LogicalResult normalize(tile::KernelOp kernel) {
  if (failed(resolve_target(kernel.getParentOp()))) return failure();
  Ranges ranges;
  kernel.walk<mlir::WalkOrder::PreOrder>([&](scf::ForOp loop) { count_from_zero(loop, ranges); });
  for (const tile::AllocOp variable : all_in<tile::AllocOp>(kernel)) forward_variable(variable);
  kernel.walk(fold_slice);
  kernel.walk(fold_into_access<tile::LoadOp>);
  kernel.walk(fold_into_access<tile::StoreOp>);
  kernel.walk(fold_into_access<tile::AtomicOp>);
  for (const tile::AtomicOp atomic : all_in<tile::AtomicOp>(kernel)) complete_atomic(atomic);
  kernel.walk([](tile::ParallelOp loop) {
    OpBuilder builder(loop);
    for (auto [index, extent] : llvm::zip_equal(loop.getBody()->getArguments(), loop.getExtents()))
      if (extent == 1) index.replaceAllUsesWith(tile::index_constant(builder, loop.getLoc(), 0));
  });
  kernel.walk(drop_index_from_quotient);
  for (const tile::AnnotateLayoutOp annotation : all_in<tile::AnnotateLayoutOp>(kernel))
    if (failed(apply_annotation(annotation))) return failure();
  for (const tile::FillOp fill : all_in<tile::FillOp>(kernel)) fuse_clear(fill);
  return apply_restrictions(kernel);
}

}  // namespace tlc
