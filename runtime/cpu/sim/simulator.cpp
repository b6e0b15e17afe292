// Runs a launch one cluster after another, each under a seeded scheduler, and checks how it ends.
#include "runtime/cpu/sim/simulator.h"

#include "compiler/target/target.h"
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {

Launch::Launch(thread::KernelOp kernel, int64_t blocks, std::span<const KernelArgument> arguments,
               uint64_t seed)
    : kernel(kernel),
      blocks(blocks),
      arguments(arguments),
      code(*kernel.getBody(), Warp::operations()),
      log(code, static_cast<int>(kernel.getCluster())),
      random(seed),
      // Never lane 0, so that code which takes the elected lane for it is found out.
      elected_lane(1 + static_cast<int>(random() % (kLanes - 1))) {
  for (const KernelArgument& argument : arguments) {
    const BoundTensor* tensor = nullptr;
    if (const auto* pointer = std::get_if<const BoundTensor*>(&argument)) tensor = *pointer;
    if (const auto* map = std::get_if<TensorMapArgument>(&argument)) tensor = map->tensor;
    memory_of_argument.push_back(tensor == nullptr ? nullptr
                                                   : &tensors.try_emplace(tensor, *tensor).first->second);
  }
}

namespace {

// When asynchronous work signals its mbarrier.
enum class Timing : uint8_t { Late, Early, Random };

class Scheduler {
 public:
  Scheduler(Launch& launch, int64_t first_block, std::span<cpu::Executor> executors, Timing timing)
      : launch_(launch), cluster_{launch}, timing_(timing) {
    const size_t warps = launch.kernel.getThreads() / kLanes;
    for (size_t index = 0; index < executors.size(); ++index) {
      if (index % warps == 0) cluster_.blocks.emplace_back(first_block++, launch.kernel.getSharedBytes());
      warps_.emplace_back(cluster_, cluster_.blocks.back(), index % warps, executors[index]);
    }
  }

  void run() {
    std::vector<Warp*> runnable;
    while (true) {
      runnable.clear();
      for (Warp& warp : warps_)
        if (warp.runnable()) runnable.push_back(&warp);
      if (runnable.empty() && cluster_.signals.empty()) break;
      if (!runnable.empty()) take_turn(*runnable[below(runnable.size())]);
      if (!cluster_.signals.empty() && (runnable.empty() || (timing_ == Timing::Random && below(2) == 0)))
        deliver_one();
    }
    check_deadlock();
    for (const Warp& warp : warps_) warp.check_warpgroup_finished();
    for (const ThreadBlock& block : cluster_.blocks) check_obligations(block);
  }

 private:
  size_t below(size_t limit) { return launch_.random() % limit; }

  // Turns range from one operation to a whole stretch between waits.
  void take_turn(Warp& warp) {
    for (size_t steps = size_t{1} << below(13); steps > 0 && warp.runnable(); --steps) {
      warp.step();
      while (timing_ == Timing::Early && !cluster_.signals.empty()) deliver_one();
      if (launch_.log.wants_compaction()) compact_log();
    }
  }

  void deliver_one() {
    std::swap(cluster_.signals[below(cluster_.signals.size())], cluster_.signals.back());
    deliver(cluster_.signals.back());
    cluster_.signals.pop_back();
  }

  void compact_log() {
    launch_.log.compact([&](AccessLog::VisitCell visit) {
      for (ThreadBlock& block : cluster_.blocks) llvm::for_each(block.shared.cells(), visit);
      for (auto& [tensor, memory] : launch_.tensors) memory.cells().for_each(visit);
    });
  }

  void check_deadlock() const {
    std::map<std::pair<uint32_t, std::string>, std::vector<const Warp*>> stuck;
    for (const Warp& warp : warps_)
      if (warp.waiting_at() != nullptr)
        stuck[{warp.waiting_at()->number, warp.describe_wait()}].push_back(&warp);
    if (stuck.empty()) return;
    std::string message = "deadlock: every warp that has not exited is waiting";
    for (const auto& [wait, warps] : stuck) {
      message += fmt::format(
          "\n{}: note: {} {} here for {}", cpu::line_of(warps[0]->waiting_at()->op), warps[0]->name(),
          warps.size() == 1 ? "waits" : fmt::format("and {} more wait", warps.size() - 1), wait.second);
    }
    cpu::fail(stuck.begin()->second[0]->waiting_at()->op, message);
  }

  static void check_obligations(const ThreadBlock& block) {
    for (auto [agent, obligation] : llvm::enumerate(block.obligations)) {
      if (block.at_exit.knows({static_cast<Agent>(agent), obligation.time})) continue;
      cpu::fail(obligation.at->op,
                fmt::format("block {} can exit while this {} is in flight; none of its threads waits for it",
                            block.index, obligation.at->op->getName().stripDialect().str()));
    }
  }

  Launch& launch_;
  Cluster cluster_;
  Timing timing_;
  std::deque<Warp> warps_;
};

void check_launch(thread::KernelOp kernel, int64_t blocks) {
  constexpr uint64_t kMaxCluster = 16;
  constexpr uint64_t kSharedWindow = 1 << 18;  // that a wgmma descriptor can address
  if (kernel.getCluster() < 1 || kernel.getCluster() > kMaxCluster || blocks % kernel.getCluster() != 0)
    cpu::fail(kernel, fmt::format("{} blocks cannot form clusters of {}", blocks, kernel.getCluster()));
  if (kernel.getSharedBytes() > kSharedWindow - kSharedBase)
    cpu::fail(kernel, fmt::format("no block can have {} bytes of shared memory", kernel.getSharedBytes()));
  const uint64_t registers =
      kernel.getEntryRegisters().value_or(0) * kernel.getThreads() * kernel.getBlocksPerSm();
  if (registers > kRegisterFile) {
    cpu::fail(kernel, fmt::format("the blocks of a multiprocessor start with {} registers, and it has {}",
                                  registers, kRegisterFile));
  }
}

}  // namespace

void run(thread::KernelOp kernel, int64_t blocks, std::span<const KernelArgument> arguments, uint64_t seed,
         cpu::Console& console) {
  if (blocks <= 0) return;
  check_launch(kernel, blocks);
  Launch launch(kernel, blocks, arguments, seed);
  std::vector<cpu::Executor> executors(kernel.getCluster() * kernel.getThreads() / kLanes,
                                       cpu::Executor(launch.code, console));
  for (int64_t block = 0; block < blocks; block += static_cast<int64_t>(kernel.getCluster()))
    Scheduler(launch, block, executors, static_cast<Timing>(seed % 3)).run();
}

}  // namespace tlc::sim
