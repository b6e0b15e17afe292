// Brings a warp's lanes together before a branch or a loop that needs them all. Lanes that spin let the
// others of their warp run on, past the end of the branch that divided them. If a warp enters a branch in
// such pieces, ptxas still takes it to be whole at the end, and the next barrier hangs.
//
//   scf.if %some_lanes { scf.while { cas } }       scf.if %some_lanes { scf.while { cas } }
//   scf.if %flag { thread.barrier }           ->   thread.sync_warp {meet_only}
//                                                  scf.if %flag { thread.barrier }
#include "compiler/passes.h"
#include "compiler/tile/ops.h"

namespace tlc {
namespace {

using namespace thread;

bool needs_every_lane(Operation* op) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<CommitOp, WaitOp>([](auto step) { return step.getQueue() == Queue::Wgmma; })
      .Case([](FenceOp fence) { return fence.getKind() == Fence::Wgmma; })
      .Default(isa<ShuffleOp, VoteAnyOp, ElectOp, SyncWarpOp, LoadMatrixOp, StoreMatrixOp, MmaSyncOp, WgmmaOp,
                   BarrierOp, ClusterSyncOp, SetMaxRegistersOp>(op));
}

// ptxas makes loops of some atomics. Lanes that only read, and do so together, see the same value.
bool may_spin_apart(Operation* op, bool runs_in_every_lane) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<AtomicSharedOp, AtomicGlobalOp>(
          [&](auto atomic) { return atomic.getKind() != Atomic::Load || !runs_in_every_lane; })
      .Case([&](MbarrierWaitOp) { return !runs_in_every_lane; })
      .Default(isa<PrintOp>(op));
}

void add_with_ancestors(DenseSet<Operation*>& set, Operation* op) {
  while (op != nullptr && set.insert(op).second) op = op->getParentOp();
}

class Rejoiner {
 public:
  explicit Rejoiner(KernelOp kernel) {
    kernel.walk([&](Operation* op) {
      if (needs_every_lane(op)) add_with_ancestors(whole_, op);
    });
    kernel.walk([&](Operation* op) {
      if (may_spin_apart(op, whole_.contains(op->getParentOp()))) add_with_ancestors(parting_, op);
    });
  }

  // Returns whether the lanes may be apart at the end of the block.
  bool rejoin(Block& block, bool is_apart) const {
    for (Operation& op : block) {
      if (!whole_.contains(&op)) {
        is_apart |= parting_.contains(&op);
      } else if (op.getNumRegions() == 0) {
        is_apart &= !isa<BarrierOp, SyncWarpOp>(op);
      } else {
        OpBuilder builder(&op);
        if (std::exchange(is_apart, false)) SyncWarpOp::create(builder, op.getLoc(), /*meet_only=*/true);
        const bool may_return_apart = !isa<scf::IfOp>(op) && parting_.contains(&op);
        for (mlir::Region& region : op.getRegions())
          for (Block& body : region) is_apart |= rejoin(body, may_return_apart);
      }
    }
    return is_apart;
  }

 private:
  // Each set has its instructions, and the branches and loops around them.
  DenseSet<Operation*> whole_;
  DenseSet<Operation*> parting_;
};

}  // namespace

LogicalResult rejoin_warps(KernelOp kernel) {
  Rejoiner(kernel).rejoin(*kernel.getBody(), false);
  return success();
}

}  // namespace tlc
