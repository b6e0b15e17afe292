#include "compiler/prepare/restrictions.h"

#include "compiler/analysis/resources.h"
#include "compiler/tile/placement.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

void forbid_clusters(tile::KernelOp kernel, const std::string& reason) {
  if (cluster_size(kernel) > 1)
    remark(kernel.getLoc(), "cluster") << "blocks do not form clusters: " << reason;
  if (split_parts(kernel) > 1) remark(kernel.getLoc(), "split_k") << "the product is not split: " << reason;
  kernel.setCluster(1);
  kernel.setSplitK(1);
}

// Whether the condition asks that a variable of up to 32 bits be short of a bound, and each iteration moves
// it one step towards that.
bool counts_tries(Value condition, tile::RepeatIfOp repeat) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    return counts_tries(both.getLhs(), repeat) || counts_tries(both.getRhs(), repeat);
  auto loop = cast<scf::ForOp>(repeat->getParentOp());
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  auto count = compare ? compare.getLhs().getDefiningOp<tile::LoadOp>() : nullptr;
  if (!count || !is_in(count.getBuffer(), tile::Space::Variable) || element_bytes(count.getBuffer()) > 4 ||
      !loop->isAncestor(count) || !loop.isDefinedOutsideOfLoop(count.getBuffer()) ||
      !(loop.isDefinedOutsideOfLoop(compare.getRhs()) || mlir::getConstantIntValue(compare.getRhs())))
    return false;
  const auto stores =
      llvm::to_vector(llvm::make_filter_range(accesses_to(count.getBuffer()), [&](const Access& access) {
        return access.writes && loop->isAncestor(access.op);
      }));
  auto store = stores.size() == 1 ? dyn_cast<tile::StoreOp>(stores.front().op) : nullptr;
  auto body = store ? dyn_cast<scf::IfOp>(store->getParentOp()) : nullptr;
  if (!body || body.getCondition() != repeat || body->getParentOp() != loop ||
      store->getBlock() != body.thenBlock())
    return false;
  Operation* step = store.getValue().getDefiningOp();
  const bool moves_on =
      compare.getPredicate() == arith::CmpIPredicate::slt
          ? llvm::isa_and_present<arith::AddIOp>(step)
          : compare.getPredicate() == arith::CmpIPredicate::sgt && llvm::isa_and_present<arith::SubIOp>(step);
  auto old = moves_on ? step->getOperand(0).getDefiningOp<tile::LoadOp>() : nullptr;
  return old && old.getBuffer() == count.getBuffer() && loop->isAncestor(old) &&
         mlir::isOneInteger(step->getOperand(1));
}

bool may_wait_forever(scf::ForOp loop) {
  tile::RepeatIfOp repeat = tile::repeat_condition(loop);
  return repeat && waits_for_points(loop) && !counts_tries(repeat.getCondition(), repeat);
}

// A point that waits holds its block, so every point that it may wait for must have started before it.
void start_in_order(tile::KernelOp kernel) {
  const std::string reason = "a while loop may wait for other points";
  forbid_clusters(kernel, reason);
  if (is_persistent(kernel) || kernel.getGroup())
    remark(kernel.getLoc(), "persistence") << "each point gets a block, in the grid's own order: " << reason;
  kernel.setPersistence(tile::Persistence::Off);
  // A ticket delays a block's first load, and loops that give up can do without.
  if (llvm::any_of(all_in<scf::ForOp>(kernel), may_wait_forever)) kernel.setTakesTickets(true);
  if (kernel.getGrid().size() > 1) kernel.getGroupMutable().assign(kernel.getGrid().front());
}

LogicalResult refuse_fp8(tile::KernelOp kernel) {
  const auto is_fp8 = [](Type type) {
    auto buffer = dyn_cast<tile::BufferType>(type);
    return tile::is_fp8(buffer ? buffer.getElement() : type);
  };
  for (Operation* op : all_in<Operation*>(kernel)) {
    if (llvm::any_of(op->getOperandTypes(), is_fp8))
      return mlir::emitError(op->getLoc())
             << target_of(kernel).name << " has no 8-bit floats; they need sm_89 or later";
  }
  return success();
}

}  // namespace

LogicalResult apply_restrictions(tile::KernelOp kernel) {
  const Target& target = target_of(kernel);
  if (waits_for_points(kernel)) start_in_order(kernel);
  if (!target.has(kClusters)) forbid_clusters(kernel, fmt::format("tlc uses no clusters on {}", target.name));
  // Without setmaxnreg, a producer would take as many registers a thread as the consumers.
  if (!target.has(kSetMaxRegisters) && !kernel.getWarpSpecialize() &&
      llvm::none_of(all_in<Operation*>(kernel), is_for_producer))
    kernel.setWarpSpecialize(false);
  return target.has(kFp8) ? success() : refuse_fp8(kernel);
}

}  // namespace tlc
