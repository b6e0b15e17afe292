// Synchronises the consumers with each other and with their own asynchronous copies, from one forward
// dataflow analysis over byte ranges, ring slots and proxies. Before a statement come, as far as needed:
// waits for conflicting copies, a proxy fence, and a barrier. What channels need beside their mbarriers
// follows.
//
//   tl.copy %A[...], %a by cp_async          tl.copy %A[...], %a by cp_async;  tl.commit
//   tl.gemm %a, %b, %c by wgmma        ->    tl.await cp_async pending 0;  tl.fence;  tl.barrier
//                                            tl.gemm %a, %b, %c by wgmma
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/shared_map.h"
#include "compiler/memory/channel_fences.h"
#include "compiler/memory/hazards.h"
#include "compiler/memory/owners.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using tile::engine_of;
using tile::is_asynchronous_product;
using tile::Queue;
using tile::queue_of;

constexpr std::array kCopyQueues = {Queue::CpAsync, Queue::TmaStore};

// A guarded copy is committed outside its guard, so that every path has the same number of tokens.
Operation* with_guard(tile::CopyOp copy) {
  auto guard = dyn_cast<scf::IfOp>(copy->getParentOp());
  return guard && accesses(guard).size() == accesses(copy).size() ? guard : copy.getOperation();
}

// Loads of the two operands of a product are awaited together, so one token does for both.
bool share_token(tile::CopyOp copy, tile::CopyOp next) {
  Operation* op = with_guard(copy)->getNextNode();
  while (op != nullptr && mlir::isMemoryEffectFree(op)) op = op->getNextNode();
  const Value first = tile::root_of(copy.getDestination());
  const Value second = tile::root_of(next.getDestination());
  return op == with_guard(next) && queue_of(next) == Queue::CpAsync && first != second &&
         !share_bytes(first, second) && llvm::all_of(accesses_to(first), [&](const Access& access) {
           return access.writes || touches(access.op, second);
         });
}

void commit_copies(tile::RoleOp role) {
  const auto copies = all_in<tile::CopyOp>(role);
  for (const auto [index, copy] : llvm::enumerate(copies)) {
    if (queue_of(copy) != Queue::CpAsync ||
        (index + 1 < copies.size() && share_token(copy, copies[index + 1])))
      continue;
    Operation* statement = with_guard(copy);
    OpBuilder builder(statement->getBlock(), std::next(statement->getIterator()));
    tile::CommitOp::create(builder, copy->getLoc(), Queue::CpAsync);
  }
}

// The wait that ends the product which was reading `ring` when `filler` began, or else `filler`.
Operation* end_of_reads(Value ring, Operation* filler) {
  int64_t newer = -1;
  for (Operation& op : *filler->getBlock()) {
    if (is_asynchronous_product(&op) && touches(&op, ring) && op.isBeforeInBlock(filler))
      newer = 0;
    else if (is_asynchronous_product(&op) && newer >= 0)
      ++newer;
    if (auto await = dyn_cast<tile::AwaitOp>(op); await && std::cmp_less_equal(await.getPending(), newer))
      return filler->isBeforeInBlock(await) ? await : filler;
  }
  return filler;
}

// A ring that threads fill for a later step's wgmma is published at once, while products are still running.
// Waiting until it is needed would stall the tensor cores. For an exchanged ring the warps only arrive, once
// they have also finished with its other slot, and so may drift apart by most of a step.
void publish_rings(tile::RoleOp role) {
  for (tile::ParallelOp loop : all_in<tile::ParallelOp>(role)) {
    const SmallVector<Access> all = accesses(loop);
    const auto* fill = llvm::find_if(all, [](const Access& access) {
      return access.writes && is_shared(access.root) && slots_of(access.root) > 1 &&
             llvm::any_of(accesses_to(access.root),
                          [](const Access& use) { return is_asynchronous_product(use.op); });
    });
    if (fill == all.end()) continue;
    const bool is_exchanged = alloc_of(fill->root).getExchanged();
    OpBuilder builder(loop);
    builder.setInsertionPointAfter(is_exchanged ? end_of_reads(fill->root, loop) : loop);
    tile::FenceOp::create(builder, loop.getLoc());
    Operation* barrier = is_exchanged ? tile::ArriveOp::create(builder, loop.getLoc()).getOperation()
                                      : tile::BarrierOp::create(builder, loop.getLoc());
    // The release of a tile that threads have read needs a fence too, and can share this one. It crosses a
    // wait only if the producer has another slot to fill meanwhile.
    int64_t least_slots = 1;
    for (Operation* op = loop; op != nullptr && !contains<tile::ReceiveOp>(op);) {
      if (contains<tile::AwaitOp>(op)) least_slots = 2;
      auto release = dyn_cast<tile::ReleaseOp>(std::exchange(op, op->getPrevNode()));
      if (release && slots_of(release.getTile()) >= least_slots &&
          llvm::any_of(accesses_to(tile::root_of(release.getTile())),
                       [](const Access& use) { return isa<tile::LoadOp>(use.op); }))
        release->moveAfter(barrier);
    }
  }
}

struct Synchronization {
  std::array<std::optional<int64_t>, kCopyQueues.size()> waits;
  bool commit = false;  // of cp.async, before the waits
  bool fence = false;
  bool barrier = false;
  bool meeting = false;  // the second half of a barrier
  bool staging = false;  // a staged store waits for the one before

  bool operator==(const Synchronization&) const = default;
};

class Analysis {
 public:
  explicit Analysis(tile::KernelOp kernel) : kernel_(kernel) {
    for (const Access& access : accesses(kernel))
      if (access.writes) written_.insert(access.root);
  }

  void run(tile::RoleOp role) {
    Hazards hazards;
    visit(*role.getBody(), hazards);
    for (const auto& [op, needed] : decisions_) insert(op, needed);
    // A block's shared memory must outlive its copies.
    auto builder = OpBuilder::atBlockEnd(role.getBody());
    for (const Queue queue : kCopyQueues)
      if (!hazards.is_idle(queue)) tile::AwaitOp::create(builder, role.getLoc(), queue, 0);
    // It must also outlive the stores of the other blocks of its point.
    if (blocks_per_point(kernel_) > 1 && hazards.has_unsynchronized_stores())
      tile::BarrierOp::create(builder, role.getLoc());
  }

 private:
  static void insert(Operation* op, const Synchronization& needed) {
    OpBuilder builder(op);
    if (needed.commit) tile::CommitOp::create(builder, op->getLoc(), Queue::CpAsync);
    for (auto [queue, pending] : llvm::zip_equal(kCopyQueues, needed.waits))
      if (pending) tile::AwaitOp::create(builder, op->getLoc(), queue, *pending);
    if (needed.fence) tile::FenceOp::create(builder, op->getLoc());
    if (needed.barrier) tile::BarrierOp::create(builder, op->getLoc());
    if (needed.staging) cast<tile::StagedStoreOp>(op).setStagingInUse(true);
    if (needed.meeting) tile::MeetOp::create(builder, op->getLoc());
  }

  void visit(Block& block, Hazards& hazards) {
    for (Operation& op : block) visit(&op, hazards);
  }

  // The last pass, from the stable state, leaves the decisions that stand.
  void visit_loop(Block& body, Hazards& hazards, bool always_runs = false) {
    for (Hazards before; true;) {
      before = hazards;
      Hazards after = hazards;
      visit(body, after);
      if (isa<tile::PointsOp>(body.getParentOp())) after.begin_point();
      hazards.merge(after);
      if (hazards != before) continue;
      if (always_runs) hazards = after;
      return;
    }
  }

  // Nothing stands before a loop if its iterations need as much without it.
  void visit_for(scf::ForOp loop, Hazards& hazards) {
    const auto visit_from = [&](Hazards& start) {
      visit_loop(*loop.getBody(), start,
                 ranges_.of(loop.getLowerBound()).high < ranges_.of(loop.getUpperBound()).low);
      return llvm::map_to_vector(all_in<Operation*>(loop),
                                 [&](Operation* op) { return decisions_.lookup(op); });
    };
    Hazards settled = hazards;
    const Synchronization before = settle_before(loop, settled);
    decisions_[loop] = {};
    const auto without = visit_from(hazards);
    if (before == Synchronization() || visit_from(settled) == without) return;
    decisions_[loop] = before;
    hazards = settled;
  }

  void visit(Operation* op, Hazards& hazards) {
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      visit_for(loop, hazards);
    } else if (auto points = dyn_cast<tile::PointsOp>(op)) {
      is_persistent(kernel_) ? visit_loop(*points.getBody(), hazards) : visit(*points.getBody(), hazards);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      Hazards otherwise = hazards;
      visit(*branch.thenBlock(), hazards);
      if (branch.elseBlock() != nullptr) visit(*branch.elseBlock(), otherwise);
      hazards.merge(otherwise);
    } else if (auto commit = dyn_cast<tile::CommitOp>(op)) {
      hazards.commit(commit.getQueue());
    } else if (auto await = dyn_cast<tile::AwaitOp>(op)) {
      hazards.await(await.getQueue(), static_cast<int64_t>(await.getPending()));
    } else if (isa<tile::FenceOp>(op)) {
      hazards.fence();
    } else if (isa<tile::ArriveOp>(op)) {
      decisions_[op] = {.meeting = hazards.has_arrived()};
      hazards.arrive();
    } else if (isa<tile::BarrierOp, tile::ClusterBarrierOp>(op)) {
      hazards.barrier();
    } else if (isa<tile::HandoverOp>(op)) {
      decisions_[op] = hand_over(hazards);
    } else if (auto rotate = dyn_cast<tile::RotateOp>(op)) {
      hazards.rotate(rotate.getTile());
    } else if (auto release = dyn_cast<tile::ReleaseOp>(op)) {
      // The channel's own mbarrier collects the warps, so only copies that still read the slot matter.
      decisions_[op] =
          wait_for_copies({Footprint{.root = tile::root_of(release.getTile()), .writes = true}}, hazards);
    } else {
      visit_statement(op, hazards);
    }
  }

  // One thread makes all the stores that stand outside parallel loops, so they keep their order.
  static Operation* family_of(const Access& access) {
    if (isa<tile::StoreOp>(access.op) && !access.op->getParentOfType<tile::ParallelOp>())
      return kernel_of(access.op);
    return commutes(access.op) || (access.writes && iterations_are_disjoint(access)) ? access.op : nullptr;
  }

  SmallVector<Footprint> footprints_of(Operation* op) const {
    SmallVector<Footprint> footprints;
    for (const Access& access : accesses(op)) {
      if (is_posted(access.root)) continue;
      // What the blocks read of each other is not written after the cluster has met.
      if (View(access.buffer).base.getDefiningOp<tile::PeerOp>()) continue;
      if (is_shared(access.root))
        footprints.push_back(
            {access.root, View(access.buffer).age, access.writes, nullptr, owners_of(access)});
      if (is_global(access.root) && written_.contains(access.root))
        footprints.push_back({access.root, 0, access.writes, family_of(access), owners_of(access)});
    }
    return footprints;
  }

  static Synchronization wait_for_copies(ArrayRef<Footprint> footprints, Hazards& hazards) {
    Synchronization needed;
    for (auto [queue, pending] : llvm::zip_equal(kCopyQueues, needed.waits)) {
      pending = hazards.wait_needed(queue, footprints);
      if (!pending) continue;
      // A copy that was to share a later one's token cannot be awaited without one.
      if (pending == Hazards::kUncommitted) {
        needed.commit = true;
        hazards.commit(queue);
        pending = 0;
      }
      // Threads issue different numbers of TMA stores, so only none pending means the same to all.
      if (queue == Queue::TmaStore) pending = 0;
      hazards.await(queue, *pending);
    }
    return needed;
  }

  // The producer may then overwrite any tile that is dead, by either proxy.
  static Synchronization hand_over(Hazards& hazards) {
    SmallVector<Footprint> slots;
    for (const Value tile : hazards.unsettled_tiles())
      for (int64_t age = 0; age < slots_of(tile); ++age) slots.push_back({tile, age, /*writes=*/true});
    Synchronization needed = wait_for_copies(slots, hazards);
    needed.fence = true;
    hazards.fence();
    hazards.barrier();
    return needed;
  }

  // A tile that a loop only reads is made ready once, rather than in each iteration. So is the memory that
  // the loop takes over from another tile.
  static Synchronization settle_before(Operation* loop, Hazards& hazards) {
    const SmallVector<Access> all = accesses(loop);
    DenseSet<Value> changed;
    for (const Access& access : all)
      if (access.writes) changed.insert(access.root);
    SmallVector<Footprint> needed;
    SmallVector<Footprint> read_asynchronously;
    for (const Access& access : all) {
      if (!is_shared(access.root) || slots_of(access.root) > 1 || changed.contains(access.root) ||
          View(access.buffer).base != access.root)
        continue;
      needed.push_back({.root = access.root, .owners = owners_of(access)});
      if (queue_of(access.op)) read_asynchronously.push_back(needed.back());
    }
    for (const Value earlier : hazards.unsettled_tiles()) {
      const auto takes_over = [&](Value root) { return is_shared(root) && share_bytes(root, earlier); };
      if (!touches(loop, earlier) && llvm::any_of(changed, takes_over)) needed.push_back({earlier, 0, true});
    }
    return synchronize(needed, read_asynchronously, hazards);
  }

  // `fenced` are those of the footprints that the asynchronous proxy touches.
  static Synchronization synchronize(ArrayRef<Footprint> footprints, ArrayRef<Footprint> fenced,
                                     Hazards& hazards) {
    Synchronization needed = wait_for_copies(footprints, hazards);
    needed.fence = hazards.fence_needed(fenced);
    needed.barrier = needed.fence || hazards.barrier_needed(footprints);
    if (needed.fence) hazards.fence();
    if (needed.barrier) hazards.barrier();
    needed.meeting = hazards.meeting_needed(footprints);
    if (needed.meeting) hazards.meet();
    return needed;
  }

  // What a pipelined loop touches between the loads that begin with `load` and its next ones.
  SmallVector<Footprint> footprints_after(Operation* load) const {
    SmallVector<Footprint> footprints;
    if (!pipeline_of(load->getParentOp())) return footprints;
    for (Operation* op = load; op != nullptr && !contains<tile::RotateOp>(op); op = op->getNextNode()) {
      if (queue_of(op) != Queue::CpAsync)
        footprints.append(footprints_of(op));
      else if (!footprints.empty())
        break;
    }
    llvm::erase_if(footprints, [](const Footprint& footprint) { return !is_shared(footprint.root); });
    return footprints;
  }

  void visit_statement(Operation* op, Hazards& hazards) {
    SmallVector<Footprint> footprints = footprints_of(op);
    if (footprints.empty()) return;
    const std::optional<Queue> queue = queue_of(op);
    // A staged store orders its own uses of its staging, in which each warp keeps to its own rows.
    const bool is_staged = isa<tile::StagedStoreOp>(op);
    if (is_staged) footprints.front().family = footprints.front().root.getDefiningOp();

    const bool is_fenced = engine_of(op).has_own_proxy && !is_staged;
    // The barrier that frees a slot for a load serves the next readers too, if their wait precedes it.
    SmallVector<Footprint> awaited = footprints;
    if (queue == Queue::CpAsync && hazards.barrier_needed(footprints)) awaited.append(footprints_after(op));
    decisions_[op] = synchronize(awaited, is_fenced ? ArrayRef(footprints) : ArrayRef<Footprint>(), hazards);

    decisions_[op].staging = is_staged && hazards.unsettled_tiles().contains(footprints.front().root);

    for (const Footprint& footprint : footprints) {
      if (!queue)
        hazards.access(footprint);
      else if (queue != Queue::TmaStore || is_shared(footprint.root))
        hazards.issue(*queue, footprint);
    }
    if (queue == Queue::TmaStore) hazards.commit(*queue);
  }

  tile::KernelOp kernel_;
  Ranges ranges_;
  DenseSet<Value> written_;
  llvm::MapVector<Operation*, Synchronization> decisions_;
};

}  // namespace

LogicalResult insert_barriers(tile::KernelOp kernel) {
  for (tile::RoleOp role : kernel.getOps<tile::RoleOp>()) {
    if (role.getRole() != tile::Role::Consumer) continue;
    commit_copies(role);
    publish_rings(role);
    Analysis(kernel).run(role);
  }
  fence_channels(kernel);
  return success();
}

}  // namespace tlc
