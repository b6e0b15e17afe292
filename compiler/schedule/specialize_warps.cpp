// Splits a kernel into roles. The producer gets the channels' loads, the control flow around them and the
// assignments to the variables that those read; the consumers get everything else, and wait where each load
// stood.
//
//   scf.for {                       tl.role producer {             tl.role consumer {
//     tl.copy %A[...], %a             scf.for {                      scf.for {
//     tl.gemm %a, %b, %c      ->        tl.channel_acquire %a          tl.channel_wait %a
//     tl.channel_release %a             tl.copy %A[...], %a            tl.gemm %a, %b, %c
//   }                                   tl.channel_commit %a } }       tl.channel_release %a } }
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/passes.h"
#include "mlir/IR/Iterators.h"

namespace tlc {
namespace {

OpBuilder open_role(tile::KernelOp kernel, tile::Role role, int threads, std::optional<int> registers) {
  auto builder = OpBuilder::atBlockEnd(kernel.getBody());
  auto op = tile::RoleOp::create(builder, kernel.getLoc(), role, threads,
                                 registers ? builder.getI64IntegerAttr(*registers) : nullptr);
  return OpBuilder::atBlockBegin(&op.getRegion().emplaceBlock());
}

// Peeling leaves a loop's last steps, which may not read a tile, between its last reader and its release.
void release_early(tile::ReleaseOp release) {
  const Value channel = release.getTile();
  auto uses = [&](Operation* op) {
    return touches(op, channel) ||
           llvm::any_of(channel.getUsers(), [&](Operation* user) { return op->isAncestor(user); });
  };
  while (release->getPrevNode() != nullptr && !uses(release->getPrevNode()))
    release->moveBefore(release->getPrevNode());
  auto branch = llvm::dyn_cast_if_present<scf::IfOp>(release->getPrevNode());
  if (!branch || !contains<scf::ForOp>(branch)) return;
  if (branch.elseBlock() == nullptr) {
    OpBuilder builder(release);
    scf::IfOp::ensureTerminator(branch.getElseRegion(), builder, release.getLoc());
  }
  auto other = cast<tile::ReleaseOp>(branch.getElseBodyBuilder().clone(*release));
  release->moveBefore(branch.thenYield());
  release_early(release);
  release_early(other);
}

void keep_only_loads(Operation* points) {
  DenseSet<Operation*> needed;
  const auto keep = [&](Operation* statement) {
    for (Operation* op = statement; op != points; op = op->getParentOp()) needed.insert(op);
  };
  for (tile::CopyOp load : all_in<tile::CopyOp>(points)) {
    if (!is_channel_load(load)) continue;
    keep(load);
    for (const Value value : control_of(load)) {
      needed.insert(value.getDefiningOp());
      for (Operation* assignment : assignments_to(value))
        if (points->isAncestor(assignment)) keep(assignment);
    }
    OpBuilder builder(load);
    needed.insert(tile::AcquireOp::create(builder, load.getLoc(), load.getDestination()));
    builder.setInsertionPointAfter(load);
    needed.insert(tile::PublishOp::create(builder, load.getLoc(), load.getDestination()));
  }
  points->walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](Operation* op) {
    if (op != points && !needed.contains(op) && !isa<scf::YieldOp>(op) &&
        !isa<tile::GatherOp>(op->getParentOp()))
      op->erase();
  });
}

}  // namespace

LogicalResult specialize_warps(tile::KernelOp kernel) {
  Operation* points = points_of(kernel);
  const RegisterPlan plan = register_plan(kernel);
  auto if_rebalanced = [&](int registers) {
    return plan.rebalances() ? std::optional(registers) : std::nullopt;
  };
  if (plan.producer_threads > 0)
    keep_only_loads(
        open_role(kernel, tile::Role::Producer, plan.producer_threads, if_rebalanced(plan.producer))
            .clone(*points));

  points->remove();
  open_role(kernel, tile::Role::Consumer, consumer_threads(kernel), if_rebalanced(plan.consumer))
      .insert(points);
  for (tile::CopyOp load : all_in<tile::CopyOp>(points)) {
    if (!is_channel_load(load)) continue;
    OpBuilder builder(load);
    tile::ReceiveOp::create(builder, load.getLoc(), load.getDestination());
    load.erase();
  }
  for (const tile::ReleaseOp release : all_in<tile::ReleaseOp>(points)) release_early(release);
  return success();
}

}  // namespace tlc
