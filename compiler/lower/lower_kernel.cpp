// Lowers a kernel whose every decision has been made to thread IR: a prologue that sets up the mbarriers,
// then one branch for each role.
//
//   tl.kernel {                          thread.kernel {
//     tl.role producer { ... }     ->      thread.mbarrier_init ...;  thread.barrier
//     tl.role consumer { ... }             scf.if %is_consumer { ... } else { ... }
//   }                                    }
#include "compiler/analysis/channels.h"
#include "compiler/budget/registers.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/grid.h"
#include "compiler/lower/posts.h"
#include "compiler/lower/rings.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

thread::Queue lower_queue(tile::Queue queue) {
  switch (queue) {
    case tile::Queue::Wgmma: return thread::Queue::Wgmma;
    case tile::Queue::CpAsync: return thread::Queue::CpAsync;
    case tile::Queue::TmaStore: return thread::Queue::TmaStore;
  }
  llvm_unreachable("every queue is named above");
}

void lower_turn(Lowering& code, bool pass) {
  const int warpgroups = consumer_threads(code.kernel) / kWarpgroupSize;
  const Int own = code.warp() / (kWarpgroupSize / kWarpSize);
  code.make<thread::BarrierOp>((pass ? (own + 1) % warpgroups : own) + kFirstTurnBarrier, 2 * kWarpgroupSize,
                               pass);
}

void lower_barrier(Lowering& code) {
  if (blocks_per_point(code.kernel) > 1)
    code.make<thread::ClusterSyncOp>();
  else if (points_per_block(code.kernel) > 1)
    code.make<thread::SyncWarpOp>();
  else
    code.make<thread::BarrierOp>(code.i32(kConsumerBarrier), consumer_threads(code.kernel), false);
}

// ptxas would move the wait above the loads that can cover it, unless it stands in a loop, which runs once.
void wait_for_cluster(Lowering& code) {
  const Value zero = code.i32(0);
  const Value once = code.integer(code.make<thread::SpecialOp>(thread::Special::BlockRow)) + 1;
  auto loop = code.make<scf::ForOp>(zero, once, code.i32(1));
  const OpBuilder::InsertionGuard guard(code);
  code.setInsertionPointToStart(loop.getBody());
  code.make<thread::ClusterSyncOp>(/*arrive_only=*/false, /*wait_only=*/true);
}

// The halves of a barrier are a ring of one slot, and so are the handovers.
Ring meeting_of(Lowering& code) { return {code, code.meeting_cursor, 1, code.control.meeting.value_or(0)}; }

void arrive(Lowering& code, Ring ring, int blocks = 1) {
  ring.rotate();
  if (!code.single_thread) code.make<thread::SyncWarpOp>();
  arrive_by_warp(code, ring.full(), blocks);
}

// Blocks that load for each other must all have finished with the memory.
int blocks_at_handover(tile::KernelOp kernel) {
  return llvm::any_of(channels_of(kernel), is_multicast) ? cluster_size(kernel) : 1;
}

void lower_handover(Lowering& code) {
  Ring ring(code, code.handover_cursor, 1, code.control.handover.value_or(0));
  arrive(code, ring, blocks_at_handover(code.kernel));
  ring.wait_until_full();
}

// A loop that would change the fragments, and that ptxas cannot know never runs. Their values must be
// complete before it, and it cannot be turned into predicates.
void lower_boundary(Lowering& code, tile::BoundaryOp boundary) {
  const Value zero = code.i32(0);
  const Value count = code.make<thread::SpecialOp>(thread::Special::BlockRow);
  auto loop = code.make<scf::ForOp>(zero, count, code.i32(1));
  const OpBuilder::InsertionGuard guard(code);
  code.setInsertionPointToStart(loop.getBody());
  for (const Value fragment : boundary.getFragments()) {
    const Value registers = code.registers(fragment);
    const auto type = cast<thread::RegistersType>(registers.getType());
    code.repeat(type.getCount(), [&](Int place) {
      const Value value = code.make<thread::GetOp>(type.getElement(), registers, place);
      const Value changed = type.getElement().isF32() ? Value(code.make<arith::AddFOp>(value, value))
                                                      : code.integer(value) * value;
      code.make<thread::SetOp>(changed, registers, place);
    });
  }
}

Address scalar_address(Lowering& code, Value buffer, ValueRange indices) {
  return address_of(code, buffer,
                    llvm::map_to_vector(indices, [&](Value index) { return code.index(index); }));
}

// Outside parallel loops every thread computes every scalar, and one thread stores it to memory.
void lower_load(Lowering& code, tile::LoadOp load) {
  const Value buffer = load.getBuffer();
  code.values.map(load.getResult(),
                  is_in_memory(buffer)
                      ? load_run(code, scalar_address(code, buffer, load.getIndices()), 1).front()
                      : read_register(code, buffer, code.i32(0)));
}

void lower_store(Lowering& code, tile::StoreOp store) {
  const Value buffer = store.getBuffer();
  const Value element = code.value(store.getValue());
  if (!is_in_memory(buffer)) return write_register(code, buffer, code.i32(0), element);
  const Address address = scalar_address(code, buffer, store.getIndices());
  store_run(code, address, element, code.is_first_thread());
}

void lower_scalar_atomic(Lowering& code, tile::AtomicOp atomic) {
  const auto operands =
      llvm::map_to_vector(atomic.getValues(), [&](Value operand) { return code.value(operand); });
  const Address address = scalar_address(code, atomic.getBuffer(), atomic.getIndices());
  const Value active = code.is_first_thread();
  const Value old = lower_atomic(code, atomic, address, operands, active);
  if (atomic.getOld()) store_run(code, address_of(code, atomic.getOld(), code.i32(0)), old, active);
}

SmallVector<Value> lowered_operands(Lowering& code, Operation* op) {
  return llvm::map_to_vector(op->getOperands(), [&](Value operand) { return code.value(operand); });
}

bool reads_fragment(Value condition) {
  llvm::SetVector<Value> seen;
  seen.insert(condition);
  for (size_t next = 0; next < seen.size(); ++next) {
    Operation* op = seen[next].getDefiningOp();
    if (op == nullptr || isa<tile::WarpAnyOp>(op)) continue;
    if (auto alloc = dyn_cast<tile::AllocOp>(op)) {
      if (is_fragment(alloc)) return true;
      if (is_in_memory(alloc)) continue;
      for (Operation* user : alloc->getUsers())
        if (isa<tile::StoreOp>(user)) seen.insert(user->getOperand(0));
    }
    seen.insert(op->operand_begin(), op->operand_end());
  }
  return false;
}

// All lanes agree on a condition. If it comes from their registers, only a vote tells ptxas so, which would
// otherwise guard every later shuffle with a branch.
Value lowered_condition(Lowering& code, Value condition) {
  const Value own = code.value(condition);
  return reads_fragment(condition) ? code.make<thread::VoteAnyOp>(own).getResult() : own;
}

void lower_control(Lowering& code, Operation* op) {
  const SmallVector<Value> operands = lowered_operands(code, op);
  if (tile::RepeatIfOp repeat = tile::repeat_condition(op)) {
    return code.repeat_while(operands, [&](Value index) {
      code.values.map(cast<scf::ForOp>(op).getInductionVar(), index);
      lower_block(code, *repeat->getBlock());
      return code.value(repeat);
    });
  }
  Operation* lowered = nullptr;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    auto copy = code.make<scf::ForOp>(operands[0], operands[1], operands[2]);
    code.values.map(loop.getInductionVar(), copy.getInductionVar());
    lowered = copy;
  } else {
    lowered = code.make<scf::IfOp>(lowered_condition(code, op->getOperand(0)), !op->getRegion(1).empty());
  }
  const OpBuilder::InsertionGuard guard(code);
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), lowered->getRegions())) {
    if (from.empty()) continue;
    code.setInsertionPointToStart(&to.front());
    lower_block(code, from.front());
  }
}

void lower_statement(Lowering& code, Operation* statement) {
  code.location = statement->getLoc();
  llvm::TypeSwitch<Operation*>(statement)
      .Case<scf::YieldOp, tile::SliceOp, tile::SlotOp, tile::PeerOp, tile::GatherOp, tile::ElementOp,
            tile::ClipOp>([](Operation*) {})
      .Case<scf::ForOp, scf::IfOp>([&](Operation* op) { lower_control(code, op); })
      .Case([&](tile::LoadOp op) { lower_load(code, op); })
      .Case([&](tile::StoreOp op) { lower_store(code, op); })
      .Case([&](tile::AtomicOp op) { lower_scalar_atomic(code, op); })
      .Case([&](tile::RepeatIfOp op) {
        code.values.map(op.getResult(), lowered_condition(code, op.getCondition()));
      })
      .Case([&](tile::ParallelOp op) {
        prepare_posts(code, op);
        lower_parallel(code, op);
      })
      .Case([&](tile::GemmOp op) { lower_gemm(code, op); })
      .Case([&](tile::PartialReduceOp op) { lower_partial_reduce(code, op); })
      .Case([&](tile::ConvertOp op) { lower_convert(code, op); })
      .Case([&](tile::WarpAnyOp op) { lower_warp_any(code, op); })
      .Case([&](tile::CopyOp op) {
        if (is_channel_load(op) && op.getUnit() == tile::CopyUnit::Tma)
          announce_tma_load(code, op.getDestination());
        lower_copy(code, op);
      })
      .Case([&](tile::StagedStoreOp op) { lower_staged_store(code, op); })
      .Case<tile::RotateOp, tile::AdvanceOp>([&](auto op) { Ring::of(code, op.getTile()).rotate(); })
      .Case([&](tile::AcquireOp op) {
        // With one slot, a load cannot start early, but its data can come as far as L2.
        if (is_filled_by_tma(op.getTile()) && slots_of(op.getTile()) == 1)
          prefetch(code, cast<tile::CopyOp>(*std::find_if(op->getIterator(), op->getBlock()->end(),
                                                          llvm::IsaPred<tile::CopyOp>)));
        lower_acquire(code, op);
      })
      .Case([&](tile::PublishOp op) { lower_publish(code, op.getTile()); })
      .Case([&](tile::DeliverOp op) { lower_deliver(code, op.getTile()); })
      .Case([&](tile::ReceiveOp op) { Ring::of(code, op.getTile()).advance_and_wait(); })
      .Case([&](tile::ReceiveAheadOp op) { Ring::of(code, op.getTile()).wait_until_next_is_full(); })
      .Case([&](tile::ReleaseOp op) { lower_release(code, op); })
      .Case([&](tile::HandoverOp) { lower_handover(code); })
      .Case<tile::TakeTurnOp, tile::PassTurnOp>(
          [&](Operation* op) { lower_turn(code, isa<tile::PassTurnOp>(op)); })
      .Case([&](tile::CommitOp op) { code.make<thread::CommitOp>(lower_queue(op.getQueue())); })
      .Case([&](tile::ClusterRankOp op) { code.values.map(op.getResult(), code.cluster_rank().to_i64()); })
      .Case([&](tile::ClusterBarrierOp) { code.make<thread::ClusterSyncOp>(); })
      .Case([&](tile::BoundaryOp op) { lower_boundary(code, op); })
      .Case([&](tile::FenceOp) { code.make<thread::FenceOp>(thread::Fence::AsyncProxy); })
      .Case([&](tile::BarrierOp) { lower_barrier(code); })
      .Case([&](tile::ArriveOp) { arrive(code, meeting_of(code)); })
      .Case([&](tile::MeetOp) { meeting_of(code).wait_until_full(); })
      .Case([&](tile::WarpBarrierOp) { code.make<thread::SyncWarpOp>(); })
      .Case([&](tile::AwaitOp op) {
        code.make<thread::WaitOp>(lower_queue(op.getQueue()), op.getPending());
        for (const Value fragment : op.getFragments()) code.make<thread::PinOp>(code.registers(fragment));
      })
      .Case<tile::PrintOp, tile::CheckOp>([&](Operation* op) {
        const SmallVector<Value> operands = lowered_operands(code, op);
        lower_debug(code, op, operands, code.is_first_thread());
      })
      .Default([&](Operation* op) {
        lowered_operands(code, op);
        code.clone(*op, code.values);
      });
}

class KernelLowering {
 public:
  explicit KernelLowering(tile::KernelOp kernel)
      : code_(kernel), grid_(code_), consumers_(consumer_threads(kernel)) {
    for (tile::RoleOp role : kernel.getOps<tile::RoleOp>())
      (role.getRole() == tile::Role::Producer ? producer_ : consumer_) = role;
    producer_is_one_thread_ = llvm::all_of(channels_of(kernel), is_filled_by_tma);
  }

  void run() {
    const int threads = consumers_ + (producer_ ? static_cast<int>(producer_.getThreads()) : 0);
    code_.when(call_goes_on(code_), [&] { lower_roles(threads); });
    const std::optional<int> entry =
        consumer_.getRegisters() ? std::optional(register_plan(code_.kernel).entry) : std::nullopt;
    code_.finish(grid_.points(), grid_.blocks(), threads, entry);
  }

 private:
  void lower_roles(int threads) {
    if (producer_ || code_.control.meeting || code_.control.tickets) {
      code_.when(code_.is_first_thread(), [&] {
        initialize_channels(code_);
        if (const std::optional<int64_t> meeting = code_.control.meeting)
          code_.make<thread::MbarrierInitOp>(code_.shared(*meeting), consumers_ / kWarpSize);
        if (const std::optional<int64_t> handover = code_.control.handover) {
          const int warps = producer_is_one_thread_ ? consumers_ / kWarpSize + 1 : threads / kWarpSize;
          code_.make<thread::MbarrierInitOp>(code_.shared(*handover),
                                             warps * blocks_at_handover(code_.kernel));
        }
        grid_.initialize_tickets((producer_is_one_thread_ ? consumers_ : threads) / kWarpSize,
                                 producer_is_one_thread_);
        if (llvm::any_of(channels_of(code_.kernel), has_tma_loads))
          code_.make<thread::FenceOp>(thread::Fence::MbarrierInit);
      });
      if (cluster_points(code_.kernel) > 1)
        code_.make<thread::ClusterSyncOp>();
      else
        code_.make<thread::BarrierOp>(code_.i32(kBlockBarrier), threads, false);
    }
    if (producer_) {
      auto branch = code_.make<scf::IfOp>(code_.block_warp().below(consumers_ / kWarpSize), true);
      code_.setInsertionPointToStart(branch.thenBlock());
      lower_consumer();
      code_.setInsertionPointToStart(branch.elseBlock());
      // The producer arrives first of all, since its loads may wait for what the consumers do afterwards.
      const bool meets = contains<tile::ClusterBarrierOp>(consumer_);
      if (meets) code_.make<thread::ClusterSyncOp>(/*arrive_only=*/true, /*wait_only=*/false);
      lower_producer();
      if (meets) code_.make<thread::ClusterSyncOp>(/*arrive_only=*/false, /*wait_only=*/true);
      code_.setInsertionPointAfter(branch);
    } else {
      lower_consumer();
    }
    // A block must outlive what the others of its cluster do to its shared memory. Those of a spread point
    // have met after their last store.
    if (cluster_size(code_.kernel) > blocks_per_point(code_.kernel)) code_.make<thread::ClusterSyncOp>();
  }

  void enter(tile::RoleOp role, int first_thread) {
    code_.location = role.getLoc();
    code_.enter_role(role, first_thread);
    if (const std::optional<uint64_t> registers = role.getRegisters())
      code_.make<thread::SetMaxRegistersOp>(*registers, role == consumer_);
  }

  void lower_body(tile::RoleOp role) {
    declare_cursors(code_);
    if (role == consumer_ && code_.control.meeting)
      code_.meeting_cursor = Ring::declare_cursor(code_, "meeting", 1);
    if (code_.control.handover) code_.handover_cursor = Ring::declare_cursor(code_, "handover", 1);
    for (Operation& op : *role.getBody()) {
      if (auto points = dyn_cast<tile::PointsOp>(op))
        grid_.lower(points, role == producer_ || !producer_);
      else
        lower_statement(code_, &op);
    }
    code_.location = role.getLoc();
  }

  void lower_consumer() {
    enter(consumer_, 0);
    // The last warpgroup puts the turn into circulation, and the first takes it out again.
    const bool takes_turns = contains<tile::TakeTurnOp>(consumer_);
    const Int warpgroup = code_.warp() / (kWarpgroupSize / kWarpSize);
    if (takes_turns)
      code_.when(warpgroup.equals(consumers_ / kWarpgroupSize - 1), [&] { lower_turn(code_, true); });
    lower_body(consumer_);
    if (takes_turns) code_.when(warpgroup.equals(0), [&] { lower_turn(code_, false); });
  }

  void lower_producer() {
    enter(producer_, consumers_);
    if (producer_is_one_thread_) return code_.in_one_thread([&] { lower_body(producer_); });
    lower_body(producer_);
  }

  Lowering code_;
  Grid grid_;
  int consumers_;
  tile::RoleOp producer_;
  tile::RoleOp consumer_;
  bool producer_is_one_thread_;
};

}  // namespace

void lower_block(Lowering& code, Block& block) {
  for (Operation& op : block) lower_statement(code, &op);
}

void lower_point(Lowering& code, Block& body) {
  if (blocks_per_point(code.kernel) == 1) return lower_block(code, body);
  // A block must have started before another stores to it.
  const auto needs_others = [](Operation& op) {
    return contains<tile::BarrierOp>(&op) ||
           llvm::any_of(accesses(&op), [](const Access& access) { return is_shared(access.root); });
  };
  const auto first = llvm::find_if(body, needs_others);
  initialize_posts(code);
  if (first != body.end()) code.make<thread::ClusterSyncOp>(/*arrive_only=*/true, /*wait_only=*/false);
  for (Operation& op : body) {
    if (op.getIterator() == first) wait_for_cluster(code);
    lower_statement(code, &op);
  }
}

LogicalResult lower_kernel(tile::KernelOp kernel) {
  KernelLowering(kernel).run();
  return success();
}

}  // namespace tlc
