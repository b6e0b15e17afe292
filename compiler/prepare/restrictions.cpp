#include "compiler/prepare/restrictions.h"

#include "compiler/analysis/resources.h"
#include "compiler/schedule/grid.h"
#include "compiler/schedule/placement.h"

namespace tlc {
namespace {

void forbid_clusters(tile::KernelOp kernel, const std::string& reason) {
  if (cluster_size(kernel) > 1)
    mlir::emitRemark(kernel.getLoc()) << "blocks do not form clusters: " << reason;
  if (split_parts(kernel) > 1) mlir::emitRemark(kernel.getLoc()) << "the product is not split: " << reason;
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
    mlir::emitRemark(kernel.getLoc()) << "each point gets a block, in the grid's own order: " << reason;
  kernel.setPersistence(tile::Persistence::Off);
  // A ticket delays a block's first load, and loops that give up can do without.
  if (llvm::any_of(all_in<scf::ForOp>(kernel), may_wait_forever))
    kernel->setAttr(kTakesTickets, mlir::UnitAttr::get(kernel.getContext()));
  if (kernel.getGrid().size() > 1) kernel.getGroupMutable().assign(kernel.getGrid().front());
}

void fit_blocks(tile::KernelOp kernel) {
  const int asked = blocks_per_sm(kernel);
  const auto fits = [&] {
    return spare_shared_bytes(kernel, 1) >= 0 &&
           std::cmp_less_equal(kernel.getThreads().value_or(0) * blocks_per_sm(kernel),
                               target_of(kernel).resident_threads);
  };
  while (blocks_per_sm(kernel) > 1 && !fits()) kernel.setBlocksPerSm(blocks_per_sm(kernel) - 1);
  if (blocks_per_sm(kernel) == asked) return;
  mlir::emitRemark(kernel.getLoc()) << "blocks_per_sm is " << blocks_per_sm(kernel) << ", not " << asked
                                    << ": " << target_of(kernel).name << " has no room for more";
}

// Of the shared tiles that a pipelined loop fills by elements. These may yet become gathers, and take stages.
int64_t filled_bytes(tile::KernelOp kernel) {
  int64_t bytes = 0;
  for (tile::StoreOp store : all_in<tile::StoreOp>(kernel)) {
    const Value tile = tile::root_of(store.getBuffer());
    const auto loop = store->getParentOfType<scf::ForOp>();
    if (is_shared(tile) && loop && pipeline_of(loop))
      bytes += tile::buffer_type(tile).elements() * element_bytes(tile);
  }
  return bytes;
}

// Gives each loop's loads as many stages as it asks for, or else three, as far as they fit.
void fit_stages(tile::KernelOp kernel) {
  constexpr int64_t kUsualStages = 3;
  constexpr int64_t kMargin = 8192;  // bytes, for the tiles that later passes add
  const bool has_room =
      spare_shared_bytes(kernel, kUsualStages) >= kMargin + (kUsualStages - 1) * filled_bytes(kernel);
  SmallVector<std::pair<scf::ForOp, int64_t>> asked;
  const auto set = [](scf::ForOp loop, int64_t stages) {
    loop->setAttr(tile::kPipeline, tile::PipelineAttr::get(loop.getContext(), stages, {}, {}, {}));
  };
  for (const scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    if (!pipeline_of(loop) || has_explicit_schedule(loop)) continue;
    if (pipeline_of(loop).getNumStages() > 0)
      asked.emplace_back(loop, pipeline_of(loop).getNumStages());
    else if (has_room)
      set(loop, kUsualStages);
  }
  for (int64_t most = tile::kMaxStages - 1; most >= 1 && spare_shared_bytes(kernel, 1) < 0; --most)
    for (const auto& [loop, stages] : asked) set(loop, std::min(stages, most));
  for (auto [loop, stages] : asked) {
    if (pipeline_of(loop).getNumStages() == stages) continue;
    mlir::emitRemark(loop.getLoc()) << "this loop has " << pipeline_of(loop).getNumStages() << " stages, not "
                                    << stages << ": " << target_of(kernel).name << " has no room for more";
  }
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
  if (!target.has_tma) {
    forbid_clusters(kernel, fmt::format("tlc uses no clusters on {}", target.name));
    // Without setmaxnreg, a producer would take as many registers a thread as the consumers.
    if (!kernel.getWarpSpecialize() && llvm::none_of(all_in<Operation*>(kernel), is_for_producer))
      kernel.setWarpSpecialize(false);
    fit_blocks(kernel);
    fit_stages(kernel);
  }
  return target.has_fp8() ? success() : refuse_fp8(kernel);
}

}  // namespace tlc
