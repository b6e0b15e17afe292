#include "compiler/target/registers.h"

#include <algorithm>

#include "compiler/layout/layout.h"
#include "compiler/target/target.h"

namespace tlc {
namespace {

constexpr int kMostAfterRebalancing = 240;
constexpr int kTmaProducerRegisters = 32;
constexpr int kThreadProducerRegisters = 56;
constexpr int kFewestRegisters = 24;

int round_down(int registers) { return registers / kRegisterGranule * kRegisterGranule; }

// Each quarter of a multiprocessor has a quarter of the registers, so warps count in fours.
int entry_registers(int threads, int blocks_per_sm) {
  const int warpgroups = (threads * blocks_per_sm + kWarpgroupSize - 1) / kWarpgroupSize;
  return std::min(kMaxRegisters, round_down(kRegisterFile / (warpgroups * kWarpgroupSize)));
}

}  // namespace

RegisterPlan plan_registers(int consumer_threads, Producer producer, int blocks_per_sm, bool rebalance,
                            int64_t accumulators) {
  if (producer != Producer::None && rebalance && consumer_threads % kWarpgroupSize == 0) {
    const int threads = consumer_threads + kWarpgroupSize;
    const int entry = entry_registers(threads, blocks_per_sm);
    const int least = producer == Producer::Tma ? kTmaProducerRegisters : kThreadProducerRegisters;
    const int pool = entry * threads;
    const auto beside = [&](int kept) {
      return std::min(kMostAfterRebalancing, round_down((pool - kept * kWarpgroupSize) / consumer_threads));
    };
    const bool is_tight =
        producer == Producer::Tma && accumulators + kScratchRegisters + kRegisterGranule >= beside(least);
    const bool has_room =
        producer == Producer::Turning && accumulators + 2 * kScratchRegisters <= beside(kTurningRegisters);
    const int consumer = beside(is_tight ? kFewestRegisters : has_room ? kTurningRegisters : least);
    if (consumer > entry)
      return {kWarpgroupSize, entry, consumer,
              round_down((pool - consumer * consumer_threads) / kWarpgroupSize)};
  }
  const int threads = producer == Producer::None ? 0 : producer == Producer::Tma ? kWarpSize : kWarpgroupSize;
  const int entry = entry_registers(consumer_threads + threads, blocks_per_sm);
  return {threads, entry, entry, entry};
}

}  // namespace tlc
