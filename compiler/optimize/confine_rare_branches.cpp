// NVRTC hoists a branch's addresses out of the loop around it, where they take registers from the usual path.
// So a rare branch works out again all that depends on the thread, from an index that cannot be hoisted.
//
//   %lane = %thread % 32                           scf.for { scf.if {
//   scf.for { scf.if { use %lane } {tl.rare} }  ->   use (thread.opaque %thread) % 32 } }
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

class Confinement {
 public:
  explicit Confinement(scf::IfOp branch)
      : region_(branch.getThenRegion()), builder_(OpBuilder::atBlockBegin(branch.thenBlock())) {}

  void run() {
    for (Operation* op : all_in<Operation*>(region_.getParentOp())) {
      if (!region_.isAncestor(op->getParentRegion())) continue;
      for (mlir::OpOperand& operand : op->getOpOperands()) operand.set(own(operand.get()));
    }
  }

 private:
  Value own(Value value) {
    Operation* source = value.getDefiningOp();
    if (source == nullptr || region_.isAncestor(value.getParentRegion())) return value;
    if (const Value known = copies_.lookup(value)) return known;
    const Value copy = source->getNumResults() == 1 ? recompute(source) : value;
    return copies_[value] = copy;
  }

  Value recompute(Operation* source) {
    const Value value = source->getResult(0);
    if (auto special = dyn_cast<thread::SpecialOp>(source);
        special && special.getKind() == thread::Special::ThreadIndex)
      return thread::OpaqueOp::create(builder_, source->getLoc(), value);
    if (!isa<arith::ArithDialect>(source->getDialect())) return value;
    const auto operands =
        llvm::map_to_vector(source->getOperands(), [&](Value operand) { return own(operand); });
    if (llvm::equal(operands, source->getOperands())) return value;
    Operation* copy = builder_.clone(*source);
    copy->setOperands(operands);
    return copy->getResult(0);
  }

  mlir::Region& region_;
  OpBuilder builder_;
  DenseMap<Value, Value> copies_;
};

}  // namespace

LogicalResult confine_rare_branches(thread::KernelOp kernel) {
  for (scf::IfOp branch : all_in<scf::IfOp>(kernel))
    if (branch->removeAttr(tile::kRare) && branch->getParentOfType<mlir::LoopLikeOpInterface>())
      Confinement(branch).run();
  return success();
}

}  // namespace tlc
