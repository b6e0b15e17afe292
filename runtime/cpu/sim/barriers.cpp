// Barriers among warps, fences, groups of asynchronous work, and the pool of registers.
#include "compiler/target/target.h"
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {
namespace {

constexpr int kLeastRegisters = 24;

// Forgets all but the latest `pending` groups. Returns when the latest of the others was committed.
std::optional<Time> retire(std::vector<Time>& groups, size_t pending) {
  if (groups.size() <= pending) return std::nullopt;
  const auto kept = groups.end() - static_cast<ptrdiff_t>(pending);
  const Time time = kept[-1];
  groups.erase(groups.begin(), kept);
  return time;
}

}  // namespace

void Warp::sync_warp(const Instruction& at) {
  require_converged(at);
  if (!cast<thread::SyncWarpOp>(at.op).getMeetOnly()) clocks_.synchronize();
}

void Warp::arrive_at(Barrier& barrier, int64_t threads, bool waits, const Instruction& at) {
  require_converged(at);
  if (barrier.agent == 0) barrier.agent = cluster_.agents.add();
  Clock known;
  clocks_.release(kAllLanes, known);
  if (!known.knows({barrier.agent, barrier.rounds})) {
    cpu::fail(
        at.op,
        fmt::format("race on a barrier: nothing keeps {} from arriving before the previous round has ended",
                    name()),
        barrier.arrived_at->op, "the barrier was last used here");
  }
  if (barrier.arrived > 0 && barrier.threads != threads) {
    cpu::fail(at.op,
              fmt::format("{} joins a barrier of {} threads as one of {}", name(), barrier.threads, threads),
              barrier.arrived_at->op, "another warp arrived here");
  }
  if (waits || &barrier != &cluster_.barrier) barrier.gathering.join(known);
  barrier.threads = threads;
  barrier.arrived += kLanes;
  barrier.arrived_at = &at;
  if (waits) {
    waiting_at_ = &at;
    barrier.waiting.push_back(this);
  }
  if (barrier.arrived < threads) return;
  barrier.gathering.raise(barrier.agent, {++barrier.rounds});
  if (&barrier == &cluster_.barrier) cluster_.met = barrier.gathering;
  for (Warp* warp : barrier.waiting) warp->wake(kAllLanes, barrier.gathering);
  barrier.arrived = 0;
  barrier.waiting.clear();
}

void Warp::barrier(const Instruction& at) {
  auto op = cast<thread::BarrierOp>(at.op);
  const uint64_t id = uniform(at, 0, "a barrier's number");
  if (id >= ThreadBlock::kNamedBarriers || op.getThreads() == 0 || op.getThreads() % kLanes != 0) {
    cpu::fail(op, fmt::format("barrier {} of {} threads: a block has barriers 0 to 15, for whole warps", id,
                              op.getThreads()));
  }
  arrive_at(block_.barriers[id], static_cast<int64_t>(op.getThreads()), !op.getArriveOnly(), at);
}

void Warp::cluster_sync(const Instruction& at) {
  auto op = cast<thread::ClusterSyncOp>(at.op);
  Barrier& barrier = cluster_.barrier;
  if (!op.getWaitOnly()) {
    cluster_rounds_ = barrier.rounds + 1;
    for (const auto& [address, mbarrier] : block_.mbarriers)
      if (clocks_.knows(cpu::lane_bit(0), mbarrier.published))
        barrier.gathering.raise(mbarrier.published.agent, {mbarrier.published.time});
    arrive_at(barrier, static_cast<int64_t>(launch_.kernel.getThreads() * cluster_.blocks.size()),
              !op.getArriveOnly(), at);
  } else if (barrier.rounds < cluster_rounds_) {
    require_converged(at);
    waiting_at_ = &at;
    barrier.waiting.push_back(this);
  } else {
    clocks_.acquire(active(), cluster_.met);
  }
}

void Warp::fence(const Instruction& at) {
  const thread::Fence kind = cast<thread::FenceOp>(at.op).getKind();
  if (kind == thread::Fence::Wgmma) {
    require_converged(at);
    ++wgmma_fences_;
    return;
  }
  // Either of the other fences publishes the mbarriers that its own thread has initialised.
  clocks_.tick();
  for (auto& [address, mbarrier] : block_.mbarriers) {
    for (const int lane : LanesOf{mbarrier.published.agent == kNeverDone.agent ? active() : 0}) {
      const Event now = clocks_.event(Stream::Thread, lane);
      if (now.agent == mbarrier.initialized.agent) mbarrier.published = now;
    }
  }
  if (kind == thread::Fence::AsyncProxy) clocks_.proxy_fence(active());
}

void Warp::commit(const Instruction& at) {
  const thread::Queue queue = cast<thread::CommitOp>(at.op).getQueue();
  if (queue == thread::Queue::Wgmma) {
    require_converged(at);
    wgmma_groups_.push_back(wgmmas_issued_);
    return;
  }
  const Time time = clocks_.tick();
  for (const int lane : LanesOf{active()})
    (queue == thread::Queue::CpAsync ? cp_async_groups_ : tma_store_groups_)[lane].push_back(time);
}

void Warp::wait(const Instruction& at) {
  auto op = cast<thread::WaitOp>(at.op);
  if (op.getQueue() == thread::Queue::Wgmma) {
    require_converged(at);
    wgmmas_done_ = retire(wgmma_groups_, op.getPending()).value_or(wgmmas_done_);
    clocks_.complete({wgmma_agent_, wgmmas_done_});
    return;
  }
  const bool copies = op.getQueue() == thread::Queue::CpAsync;
  for (const int lane : LanesOf{active()})
    if (const auto time = retire((copies ? cp_async_groups_ : tma_store_groups_)[lane], op.getPending()))
      clocks_.complete(copies ? Stream::CpAsync : Stream::TmaStore, lane, *time);
}

// Ends this warp's wait at a setmaxnreg, if the pool allows.
bool Warp::take_registers() {
  const auto count = static_cast<int64_t>(cast<thread::SetMaxRegistersOp>(waiting_at_->op).getCount());
  int64_t& spare = block_.spare_registers[index_ % ThreadBlock::kWarpgroupWarps];
  if (count - register_budget_ > spare) return false;
  spare -= count - std::exchange(register_budget_, count);
  waiting_at_ = nullptr;
  return true;
}

void Warp::set_max_registers(const Instruction& at) {
  auto op = cast<thread::SetMaxRegistersOp>(at.op);
  step_with_warpgroup(at, 0);
  const auto count = static_cast<int64_t>(op.getCount());
  if (register_budget_ == 0) cpu::fail(op, "setmaxnreg needs a kernel that states its entry_registers");
  if (count < kLeastRegisters || count > kMaxRegisters + 1 || count % kRegisterGranule != 0 ||
      (op.getIncrease() ? count < register_budget_ : count > register_budget_)) {
    cpu::fail(op,
              fmt::format("setmaxnreg cannot {} {} registers to {}; it takes multiples of 8 from 24 to 256",
                          op.getIncrease() ? "raise" : "lower", register_budget_, count));
  }
  waiting_at_ = &at;
  if (!take_registers()) block_.waiting_for_registers.push_back(this);
  llvm::erase_if(block_.waiting_for_registers, [](Warp* warp) { return warp->take_registers(); });
}

std::string Warp::describe_wait() const {
  Operation* op = waiting_at_->op;
  if (auto request = dyn_cast<thread::SetMaxRegistersOp>(op)) {
    return fmt::format("{} more registers a thread, of which the block has {} to spare",
                       request.getCount() - register_budget_,
                       block_.spare_registers[index_ % ThreadBlock::kWarpgroupWarps]);
  }
  if (isa<thread::ClusterSyncOp>(op)) {
    return fmt::format("the cluster's barrier, which {} of {} threads have reached", cluster_.barrier.arrived,
                       cluster_.barrier.threads);
  }
  const uint64_t which = operand(*waiting_at_, 0).bits[*LanesOf{active()}];
  if (isa<thread::BarrierOp>(op)) {
    return fmt::format("barrier {}, which {} of {} threads have reached", which,
                       block_.barriers[which].arrived, block_.barriers[which].threads);
  }
  const Mbarrier& mbarrier = block_.mbarriers.at(which);
  return fmt::format("phase {} of the mbarrier at {}, which lacks {} of {} arrivals and {} bytes",
                     mbarrier.phases, which, mbarrier.pending, mbarrier.arrivals, mbarrier.bytes);
}

}  // namespace tlc::sim
