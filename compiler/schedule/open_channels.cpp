// Decides which shared tiles become channels. A tile qualifies if only whole loads write it, each load's
// readers follow it in its own block, and the producer can work out every load without the consumers.
// Each load then moves down to its first reader, so the producer fills channels in the order in which the
// consumers wait for them, which rules out deadlock; and a release follows the last reader.
//
//   tl.copy %K[...], %k            tl.copy %K[...], %k
//   tl.copy %V[...], %v            tl.gemm %q, %k, %s
//   tl.gemm %q, %k, %s      ->     tl.channel_release %k
//   tl.gemm %p, %v, %o             tl.copy %V[...], %v
//                                  tl.gemm %p, %v, %o
//                                  tl.channel_release %v
#include "compiler/analysis/channels.h"
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/select/copies.h"
#include "compiler/select/gathered_boxes.h"
#include "compiler/tile/placement.h"
#include "mlir/IR/Iterators.h"

namespace tlc {
namespace {

using tile::CopyOp;

scf::ForOp pipelined_loop_around(Operation* op) {
  auto loop = op->getParentOfType<scf::ForOp>();
  while (loop && !pipeline_of(loop)) loop = loop->getParentOfType<scf::ForOp>();
  return loop;
}

// The operations of the load's block that read what it loads, or nothing if others may too.
std::optional<SmallVector<Operation*>> readers_of(CopyOp load, const Liveness& liveness) {
  SmallVector<Operation*> readers;
  for (Operation* op = load->getNextNode(); op != nullptr; op = op->getNextNode()) {
    if (!liveness.is_touched_by(op)) continue;
    if (writes(op, load.getDestination())) break;
    readers.push_back(op);
  }
  if (liveness.is_live_after(readers.empty() ? load : readers.back())) return std::nullopt;
  return readers;
}

// Whether it is a variable of which the producer can keep a copy, by making the same assignments.
bool can_repeat(Value root) {
  return is_in(root, tile::Space::Variable) && llvm::all_of(assignments_to(root), [](Operation* op) {
           return isa<tile::StoreOp>(op) && !op->getParentOfType<tile::ParallelOp>();
         });
}

std::optional<std::string> load_obstacle(CopyOp load, size_t load_count, const Liveness& liveness) {
  const std::string name = tile::name_of(load.getDestination());
  if (placement_of(load) && !is_for_producer(load))
    return fmt::format("a schedule gives a load of '{}' to the consumers", name);
  for (Operation* op = load->getParentOp(); op != nullptr; op = op->getParentOp())
    if (load_count > 1 && placement_of(op))
      return fmt::format("'{}' is loaded in several places of a scheduled loop", name);
  if (!readers_of(load, liveness))
    return fmt::format("'{}' is read outside the iteration or branch that loads it", name);
  for (const Value value : control_of(load)) {
    if (value.getDefiningOp<tile::NoPointFailedOp>())
      return "it is skipped if another point has failed a check";
    if (!isa<tile::BufferType>(value.getType()) || value != tile::root_of(value) || can_repeat(value))
      continue;
    if (!is_global(value))
      return fmt::format("it depends on '{}', which only the consumers have", tile::name_of(value));
    if (writes(kernel_of(load), value) && !(load.getEarly() && value == tile::root_of(load.getSource())))
      return fmt::format("it depends on '{}', which this kernel writes", tile::name_of(value));
  }
  return std::nullopt;
}

std::optional<std::string> obstacle(Value tile) {
  tile::KernelOp kernel = kernel_of(tile.getDefiningOp());
  if (!kernel.getWarpSpecialize().value_or(true)) return "warp_specialize is off";
  if ((consumer_threads(kernel) + kWarpgroupSize) * blocks_per_sm(kernel) > kMaxResidentThreads ||
      consumer_threads(kernel) + kWarpgroupSize > kMaxThreads)
    return fmt::format("{} threads leave no room for a producer", consumer_threads(kernel));
  for (const Access& access : accesses_to(tile)) {
    auto load = dyn_cast<CopyOp>(access.op);
    if (access.writes && (!load || access.buffer != tile || !is_global(load.getSource())))
      return fmt::format("'{}' is written by more than whole copies from tensors", tile::name_of(tile));
  }
  const Liveness liveness(tile);
  const SmallVector<CopyOp> loads = copies_into(tile);
  for (const CopyOp load : loads)
    if (std::optional<std::string> found = load_obstacle(load, loads.size(), liveness)) return found;
  return std::nullopt;
}

// Changes the type of a tile, and of the views of it.
void make_channel(Value buffer) {
  if (is_channel(buffer)) return;
  buffer.setType(tile::BufferType::get(shape_of(buffer), element_of(buffer), tile::Space::Channel));
  for (Operation* user : buffer.getUsers())
    if (isa<tile::SliceOp>(user)) make_channel(user->getResult(0));
}

void open(Value tile) {
  tile::AllocOp alloc = alloc_of(tile);
  for (CopyOp load : copies_into(tile)) {
    const Liveness liveness(tile);
    const SmallVector<Operation*> readers = readers_of(load, liveness).value_or(SmallVector<Operation*>());
    if (readers.empty()) {
      load.erase();
      continue;
    }
    make_channel(tile);
    OpBuilder builder(load->getBlock(), std::next(readers.back()->getIterator()));
    tile::ReleaseOp::create(builder, load.getLoc(), tile);
    load->moveBefore(readers.front());
    if (const scf::ForOp loop = pipelined_loop_around(load); loop && pipeline_of(loop).getNumStages() > 0)
      alloc.setSlots(std::max(slots_of(tile), pipeline_of(loop).getNumStages()));
  }
}

}  // namespace

LogicalResult open_channels(tile::KernelOp kernel) {
  // A read whose statement has been dropped as empty is no reader.
  kernel.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](Operation* op) {
    if (op->getNumRegions() == 0 && !isa<tile::AllocOp>(op) && mlir::isOpTriviallyDead(op)) op->erase();
  });
  SmallVector<CopyOp> loads;
  const mlir::WalkResult walked = kernel.walk([&](Operation* op) {
    auto copy = dyn_cast<CopyOp>(op);
    if (copy && is_global(copy.getSource()) && is_shared(copy.getDestination())) {
      loads.push_back(copy);
    } else if (is_for_producer(op)) {
      mlir::emitError(op->getLoc()) << "only a copy from a tensor to a shared tile can have stage -1";
      return mlir::WalkResult::interrupt();
    }
    return mlir::WalkResult::advance();
  });
  if (walked.wasInterrupted()) return failure();

  // A load outside the pipelined loops joins a producer that exists anyway, if it precedes one of them:
  // a channel holds its memory from the kernel's start.
  ptrdiff_t last_pipelined = -1;
  llvm::SetVector<Value> chosen;
  for (auto [position, load] : llvm::enumerate(loads)) {
    if (!pipelined_loop_around(load) || (placement_of(load) && !is_for_producer(load))) continue;
    const Value tile = tile::root_of(load.getDestination());
    const std::optional<std::string> reason = obstacle(tile);
    if (reason && is_for_producer(load))
      return mlir::emitError(load.getLoc()) << "this load cannot have stage -1: " << *reason;
    if (reason && kernel.getWarpSpecialize().value_or(true))
      remark(load.getLoc(), "warp_specialize") << "no producer warp runs this load: " << *reason;
    if (reason) continue;
    chosen.insert(tile);
    last_pipelined = static_cast<ptrdiff_t>(position);
  }
  for (auto [position, load] : llvm::enumerate(loads)) {
    if (last_pipelined < 0 || (std::cmp_greater(position, last_pipelined) && !load.getEarly())) continue;
    const Value tile = tile::root_of(load.getDestination());
    if (!obstacle(tile) && (plan_tma(load).boxes || box_of_gather(load))) chosen.insert(tile);
  }
  SmallVector<Value> in_order;
  for (CopyOp load : loads)
    if (chosen.remove(load.getDestination())) in_order.push_back(load.getDestination());
  for (const Value tile : in_order) open(tile);
  return success();
}

}  // namespace tlc
