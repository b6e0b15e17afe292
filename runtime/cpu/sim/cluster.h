// The state that warps share: that of a launch, of a cluster and of a block.
#pragma once

#include <deque>
#include <random>

#include "compiler/thread/ops.h"
#include "runtime/cpu/sim/memory.h"

namespace tlc::sim {

class Warp;

struct Launch {
  Launch(thread::KernelOp kernel, int64_t blocks, std::span<const KernelArgument> arguments, uint64_t seed);

  thread::KernelOp kernel;
  int64_t blocks;
  std::span<const KernelArgument> arguments;  // a pointer or a tensor map is an index into these
  cpu::Code code;
  AccessLog log;
  std::map<const BoundTensor*, GlobalMemory> tensors;
  std::vector<GlobalMemory*> memory_of_argument;
  std::mt19937_64 random;
  int elected_lane;
};

struct Mbarrier {
  // A wait, which must be over before the phase after the one that it waits for can end.
  struct Wait {
    Warp* warp;
    cpu::Mask lanes;
    const cpu::Instruction* at;
    Event progress;
    Time phases;  // that have ended when it passes
  };

  uint32_t address;
  Agent agent;  // its time counts the phases that have ended
  int64_t arrivals;
  const cpu::Instruction* initialized_at;
  Event initialized;
  Event published = kNeverDone;  // the fence that shows it to TMA and to other blocks

  Time phases = 0;
  int64_t pending;
  int64_t bytes = 0;  // expected and not yet come
  int in_flight = 0;  // signals
  const cpu::Instruction* signalled_at = nullptr;
  const cpu::Instruction* ended_at = nullptr;
  Clock gathering, ended;
  std::vector<Wait> waits;
};

// What asynchronous work does to an mbarrier when it completes.
struct Signal {
  Mbarrier* mbarrier;
  const cpu::Instruction* at;
  int arrivals;
  int64_t bytes;
};

// A named barrier, or the cluster's.
struct Barrier {
  Agent agent = 0;  // its time counts the rounds that have ended
  Time rounds = 0;
  int64_t threads = 0;
  int64_t arrived = 0;
  const cpu::Instruction* arrived_at = nullptr;
  Clock gathering;
  std::vector<Warp*> waiting;
};

// The instructions that the four warps of a warpgroup must run alike, in order.
struct WarpgroupStep {
  const cpu::Instruction* at;
  uint64_t operands;
};

struct ThreadBlock {
  // Something that uses the block's resources, and must be known to be over when its last warp exits.
  struct Obligation {
    Time time = 0;
    const cpu::Instruction* at = nullptr;
  };
  static constexpr int kNamedBarriers = 16;
  static constexpr int kWarpgroupWarps = 4;

  ThreadBlock(uint32_t index, size_t shared_bytes) : index(index), shared(shared_bytes) {}

  void must_outlive(Event event, const cpu::Instruction& at) {
    if (obligations.size() <= event.agent) obligations.resize(event.agent + 1);
    obligations[event.agent] = {event.time, &at};
  }

  uint32_t index;
  SharedMemory shared;
  std::map<uint32_t, Mbarrier> mbarriers;
  std::array<Barrier, kNamedBarriers> barriers;
  std::map<int, std::vector<WarpgroupStep>> warpgroup_steps;
  // Registers a thread. Each of a multiprocessor's four partitions has its own, and a warp of each warpgroup.
  std::array<int64_t, kWarpgroupWarps> spare_registers{};
  std::vector<Warp*> waiting_for_registers;
  std::vector<Obligation> obligations;  // by agent
  Clock at_exit;
};

// The blocks that run together.
struct Cluster {
  Launch& launch;
  Agents agents;
  std::deque<ThreadBlock> blocks;
  Clock met{};  // what was known when the barrier's latest round ended
  Barrier barrier;
  std::vector<Signal> signals;  // in flight
};

// Applies a signal that was in flight.
void deliver(const Signal& signal);

}  // namespace tlc::sim
