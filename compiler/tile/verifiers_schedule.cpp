// What the operations that the compiler adds demand: of their operands, of the role that runs them, and of
// the kernel's phase.
#include "compiler/layout/routes.h"
#include "compiler/target/target.h"
#include "compiler/tile/phases.h"
#include "compiler/tile/schedule_ops.h"
#include "compiler/tile/verifiers.h"

namespace tlc::tile {
namespace {

// Checks one demand after another, and reports the first that is not met.
class Demands {
 public:
  Demands(Operation* op, Phase first) : op_(op), kernel_(op->getParentOfType<KernelOp>()) {
    that(kernel_ != nullptr, "must stand in a kernel");
    if (is_met_ && phase_of(kernel_) < first)
      that(false, "cannot stand before phase " + stringifyPhase(first));
    is_met_ = is_met_ && succeeded(verify_buffers(op));
  }

  Demands& that(bool holds, const llvm::Twine& complaint) {
    if (is_met_ && !holds) op_->emitOpError(complaint);
    is_met_ &= holds;
    return *this;
  }
  // For a demand that means something only if those before it are met.
  Demands& then(llvm::function_ref<bool()> holds, const llvm::Twine& complaint) {
    return that(!is_met_ || holds(), complaint);
  }

  Demands& in_role(std::optional<Role> wanted = std::nullopt) {
    auto role = op_->getParentOfType<RoleOp>();
    if (!role && phase_of_kernel() < Phase::Roles) return that(wanted != Role::Producer, "needs a producer");
    return that(role && role.getRole() == wanted.value_or(role.getRole()),
                "must stand in the role " + (wanted ? stringifyRole(*wanted) : "of some threads"))
        .that(!op_->getParentOfType<ParallelOp>(), "cannot stand in a parallel loop");
  }
  Demands& on_whole_tile() {
    return that(op_->getOperand(0).getDefiningOp<AllocOp>() != nullptr, "works on a whole tile");
  }
  Demands& with_slot(uint64_t age) {
    return on_whole_tile().then(
        [&] { return age < op_->getOperand(0).getDefiningOp<AllocOp>().getSlots().value_or(1); },
        "names a slot that its ring does not have");
  }
  Demands& in_cluster(uint64_t rank = 1) {
    return then([&] { return rank < kernel_.getCluster().value_or(1); }, "needs more blocks in its cluster");
  }
  template <typename Other>
  Demands& paired_with() {
    return then(
        [&] { return kernel_->walk([](Other) { return mlir::WalkResult::interrupt(); }).wasInterrupted(); },
        "needs a " + Other::getOperationName() + " in its kernel");
  }

  operator LogicalResult() const { return success(is_met_); }

 private:
  [[nodiscard]] Phase phase_of_kernel() const { return kernel_ ? phase_of(kernel_) : Phase::Written; }

  Operation* op_;
  KernelOp kernel_;
  bool is_met_ = true;
};

bool takes_indices(mlir::Region& body, size_t count) {
  return body.getNumArguments() == count &&
         llvm::all_of(body.getArgumentTypes(), [](Type type) { return type.isSignlessInteger(64); });
}

LogicalResult verify_on_channel(Operation* op, Role role, Phase first = Phase::Roles) {
  return Demands(op, first).in_role(role).on_whole_tile();
}

Demands among_consumers(Operation* op, Phase first = Phase::Synchronized) {
  return Demands(op, first).in_role(Role::Consumer);
}

// Whether at least `pending` tokens of its queue are newer than the one that the wait is for.
bool ends_its_token(AwaitOp await) {
  uint64_t newer = 0;
  for (Operation* op = await->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
    auto commit = dyn_cast<CommitOp>(op);
    if (!commit || commit->getResult(0).getType() != await.getToken().getType()) continue;
    if (commit->getResult(0) == await.getToken()) return newer >= await.getPending();
    ++newer;
  }
  return false;
}

}  // namespace

LogicalResult RoleOp::verify() {
  const uint64_t registers = getRegisters().value_or(kRegisterGranule);
  const auto roles = (*this)->getBlock()->getOps<RoleOp>();
  return Demands(*this, Phase::Roles)
      .that(getThreads() > 0 && getThreads() <= kMaxThreads && getThreads() % kWarpSize == 0,
            "needs a whole number of warps, at most 32")
      .that(registers % kRegisterGranule == 0 && registers <= kMaxRegisters,
            "needs a multiple of 8 registers, under 256")
      .that(llvm::count_if(roles,
                           [&](RoleOp other) { return other.getProperties().role == getRoleAttr(); }) == 1,
            "repeats another");
}

LogicalResult PointsOp::verify() {
  return Demands(*this, Phase::Points)
      .then([&] { return takes_indices(getRegion(), (*this)->getParentOfType<KernelOp>().getGrid().size()); },
            "takes an i64 for each axis of the grid");
}

LogicalResult GatherOp::verify() {
  return Demands(*this, Phase::Products)
      .that(getType().is_static() && getType().getElement() == getTensor().getType().getElement(),
            "gives a box of its tensor's elements")
      .that(takes_indices(getRegion(), getType().rank()), "takes an i64 for each dimension")
      .that(!getBody()->empty() && isa<ElementOp>(getBody()->back()), "must end in a tl.element")
      .that(getRunDim() >= kNoDim && getRunDim() < getType().rank() && getRun() > 0, "has no such runs");
}

LogicalResult ElementOp::verify() {
  return Demands(*this, Phase::Products)
      .that(std::cmp_equal(getIndices().size(), getParentOp().getTensor().getType().rank()),
            "needs an index for each dimension of the tensor");
}

LogicalResult ClipOp::verify() {
  auto slice = getSlice().getDefiningOp<SliceOp>();
  return Demands(*this, Phase::Selected)
      .that(slice && getDim() < slice.getOffsets().size(), "clips a dimension of a slice's tensor");
}

LogicalResult NoPointFailedOp::verify() { return Demands(*this, Phase::Normal); }

LogicalResult RotateOp::verify() { return among_consumers(*this, Phase::Expanded).on_whole_tile(); }
LogicalResult SlotOp::verify() { return Demands(*this, Phase::Expanded).with_slot(getAge()); }

LogicalResult AcquireOp::verify() { return verify_on_channel(*this, Role::Producer); }
LogicalResult PublishOp::verify() { return verify_on_channel(*this, Role::Producer); }
LogicalResult DeliverOp::verify() { return verify_on_channel(*this, Role::Producer, Phase::Synchronized); }
LogicalResult ReceiveOp::verify() { return verify_on_channel(*this, Role::Consumer); }
LogicalResult ReceiveAheadOp::verify() {
  return among_consumers(*this).on_whole_tile().paired_with<AdvanceOp>();
}
LogicalResult AdvanceOp::verify() {
  return among_consumers(*this).on_whole_tile().paired_with<ReceiveAheadOp>();
}
LogicalResult ReleaseOp::verify() { return among_consumers(*this, Phase::Selected).with_slot(getAge()); }
LogicalResult HandoverOp::verify() {
  return Demands(*this, Phase::Allocated).in_role().paired_with<AcquireOp>();
}

LogicalResult CommitOp::verify() { return Demands(*this, Phase::Awaited).in_role(); }

LogicalResult AwaitOp::verify() {
  return Demands(*this, Phase::Awaited)
      .in_role()
      .that(getPendingAttr().getInt() >= 0, "cannot leave a negative number pending")
      .that(getFragments().empty() || getQueue() == Queue::Wgmma, "frees fragments, which only products hold")
      .that(!getToken() || getToken().getType().getQueue() == getQueue(), "has a token of another queue")
      .then([&] { return !getToken() || ends_its_token(*this); }, "leaves its token pending");
}

LogicalResult BarrierOp::verify() { return among_consumers(*this); }
LogicalResult ArriveOp::verify() { return among_consumers(*this); }
LogicalResult MeetOp::verify() { return among_consumers(*this).paired_with<ArriveOp>(); }
LogicalResult WarpBarrierOp::verify() { return among_consumers(*this); }
LogicalResult FenceOp::verify() { return Demands(*this, Phase::Synchronized).in_role(); }
LogicalResult BoundaryOp::verify() { return among_consumers(*this, Phase::Awaited); }
LogicalResult TakeTurnOp::verify() { return among_consumers(*this).paired_with<PassTurnOp>(); }
LogicalResult PassTurnOp::verify() { return among_consumers(*this).paired_with<TakeTurnOp>(); }

LogicalResult ClusterBarrierOp::verify() { return among_consumers(*this, Phase::Products).in_cluster(); }
LogicalResult ClusterRankOp::verify() { return Demands(*this, Phase::Products).in_cluster(); }
LogicalResult PeerOp::verify() {
  return Demands(*this, Phase::Products).on_whole_tile().in_cluster(getRank());
}

LogicalResult ConvertOp::verify() {
  const auto places = [](Value fragment) {
    auto alloc = fragment.getDefiningOp<AllocOp>();
    return alloc && alloc.getLayoutAttr() ? alloc.getLayoutAttr().getValue().size(Axis::Register) : 0;
  };
  const auto is_held = [&](int32_t holder) {
    return holder >= Route::kKept && holder < places(getSource()) * kWarpSize;
  };
  return Demands(*this, Phase::Resolved)
      .in_role()
      .that(getSource() != getDestination() &&
                getSource().getType().getElement() == getDestination().getType().getElement(),
            "needs two fragments of one element type")
      .then(
          [&] {
            return std::ssize(getHolders()) == places(getDestination()) * kWarpSize &&
                   llvm::all_of(getHolders(), is_held);
          },
          "needs a holder in the source for each place of each lane");
}

LogicalResult PartialReduceOp::verify() {
  const ArrayRef<int64_t> from = getSource().getType().getShape();
  const ArrayRef<int64_t> to = getDestination().getType().getShape();
  const auto suits = [&](size_t dim) { return dim == getAxis() || from[dim] == to[dim] || to[dim] == 1; };
  return among_consumers(*this, Phase::Decomposed)
      .on_whole_tile()
      .that(
          getAxis() < from.size() && from.size() == to.size() && llvm::all_of(llvm::seq(from.size()), suits),
          "needs shapes that differ only along its axis");
}

LogicalResult PrefetchOp::verify() {
  const BufferType type = getTensor().getType();
  return Demands(*this, Phase::Fitted)
      .that((*this)->getParentOfType<ParallelOp>() != nullptr, "stands in a parallel loop")
      .that(type.getSpace() == Space::Global && std::cmp_equal(type.rank(), getIndices().size()),
            "needs a tensor, and an index for each of its dimensions");
}

LogicalResult WarpAnyOp::verify() {
  return among_consumers(*this, Phase::Resolved)
      .on_whole_tile()
      .that(getFlags().getType().getElement().isInteger(1), "needs a fragment of bools");
}

LogicalResult StagedStoreOp::verify() {
  const BufferType source = getSource().getType();
  const BufferType staging = getStaging().getType();
  const BufferType destination = getDestination().getType();
  return among_consumers(*this, Phase::Allocated)
      .on_whole_tile()
      .that(source.rank() == 2 && destination.is_static() && source.elements() == destination.elements(),
            "stores a matrix to a box of as many elements")
      .that(staging.rank() == 2 && staging.getElement() == destination.getElement(),
            "is staged in a matrix of the tensor's elements");
}

}  // namespace tlc::tile
