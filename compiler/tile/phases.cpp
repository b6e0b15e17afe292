// From each phase on:
//
//   normal          the program has a target, and annotations are on their tiles
//   points          the statements are in one tl.points
//   threads         the kernel has its number of threads
//   products        each product for the tensor cores has its unit and layout
//   shared_layouts  each shared tile has a layout
//   selected        each product's unit can read its operands
//   copies          channels are open, and each copy has its unit
//   checked         each explicit schedule is legal
//   planned         each statement of a pipelined loop has a placement
//   expanded        none has one any more
//   roles           each role has a tl.points of its own
//   decomposed      all that threads do themselves is in parallel loops and partial reductions
//   inferred        each fragment and parallel loop has a layout
//   resolved        the operands of each statement meet its layout
//   fitted          the tiles fit the registers and shared memory
//   allocated       each shared tile has an offset
//   awaited         each asynchronous product has its token and its wait
//   synchronized    barriers, fences and the waits for copies are in place
//   lowered         it is a thread.kernel
#include "compiler/tile/phases.h"

#include "compiler/target/target.h"
#include "compiler/tile/schedule_ops.h"

namespace tlc::tile {
namespace {

// What the operation lacks, or nothing.
StringRef lack_of(Operation* op, Phase phase) {
  const auto from = [&](Phase first, bool lacks, StringRef what) {
    return phase >= first && lacks ? what : "";
  };
  if (phase >= Phase::Expanded && op->getDiscardableAttr(kPlacement)) return "must have no placement";
  return llvm::TypeSwitch<Operation*, StringRef>(op)
      .Case([&](AnnotateLayoutOp) { return from(Phase::Normal, true, "must have been applied"); })
      .Case<FillOp, ReduceOp>(
          [&](Operation*) { return from(Phase::Decomposed, true, "must have been decomposed"); })
      .Case<CopyOp, GemmOp>(
          [&](auto work) { return from(Phase::Decomposed, !work.getUnit(), "needs a unit"); })
      .Case([&](ParallelOp loop) { return from(Phase::Inferred, !loop.getLayoutAttr(), "needs a layout"); })
      .Case([&](AllocOp alloc) -> StringRef {
        const Space space = alloc.getType().getSpace();
        if (space == Space::Variable || alloc->use_empty()) return "";
        if (space == Space::Channel && phase < Phase::Selected) return "cannot be a channel yet";
        if (!alloc.getLayoutAttr())
          return from(space == Space::Fragment ? Phase::Inferred : Phase::SharedLayouts, true,
                      "needs a layout");
        return from(Phase::Allocated, is_shared_memory(space) && !alloc.getOffset(), "needs an offset");
      })
      .Default(StringRef());
}

StringRef lack_of_kernel(KernelOp kernel, Phase phase) {
  const auto has_points = [](auto owner) {
    return llvm::hasSingleElement(owner.template getOps<PointsOp>());
  };
  const auto roles = kernel.getOps<RoleOp>();
  if (phase == Phase::Lowered) return "must be a thread.kernel";
  if (phase >= Phase::Normal && find_target(kernel.getParentOp().getTarget().value_or("")) == nullptr)
    return "needs a target";
  if (phase >= Phase::Points &&
      (phase < Phase::Roles ? !has_points(kernel) : !llvm::all_of(roles, has_points)))
    return "needs one tl.points";
  if (phase >= Phase::Threads && !kernel.getThreads()) return "needs its threads";
  if (phase >= Phase::Roles &&
      llvm::none_of(roles, [](RoleOp role) { return role.getRole() == Role::Consumer; }))
    return "needs consumers";
  return "";
}

}  // namespace

LogicalResult verify_phase(KernelOp kernel) {
  const Phase phase = phase_of(kernel);
  const mlir::WalkResult walk = kernel->walk([&](Operation* op) -> mlir::WalkResult {
    const StringRef lack = op == kernel ? lack_of_kernel(kernel, phase) : lack_of(op, phase);
    if (lack.empty()) return success();
    return op->emitOpError() << lack << " in phase " << stringifyPhase(phase);
  });
  return failure(walk.wasInterrupted());
}

}  // namespace tlc::tile
