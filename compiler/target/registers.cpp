#include "compiler/target/registers.h"

#include <algorithm>

#include "compiler/layout/layout.h"
#include "compiler/target/target.h"

namespace tlc {
namespace {

constexpr int kMostAfterRebalancing = 240;
constexpr int kTmaProducerRegisters = 32;
constexpr int kThreadProducerRegisters = 56;

int round_down(int registers) { return registers / kRegisterGranule * kRegisterGranule; }

// Each quarter of a multiprocessor has a quarter of the registers, so warps count in fours.
int entry_registers(int threads, int blocks_per_sm) {
  const int warpgroups = (threads * blocks_per_sm + kWarpgroupSize - 1) / kWarpgroupSize;
  return std::min(kMaxRegisters, round_down(kRegisterFile / (warpgroups * kWarpgroupSize)));
}

}  // namespace

RegisterPlan plan_registers(int consumer_threads, Producer producer, int blocks_per_sm, bool hungry) {
  if (producer != Producer::None && hungry && consumer_threads % kWarpgroupSize == 0) {
    const int threads = consumer_threads + kWarpgroupSize;
    const int entry = entry_registers(threads, blocks_per_sm);
    const int least = producer == Producer::Tma ? kTmaProducerRegisters : kThreadProducerRegisters;
    const int pool = entry * threads;
    const int consumer =
        std::min(kMostAfterRebalancing, round_down((pool - least * kWarpgroupSize) / consumer_threads));
    if (consumer > entry)
      return {kWarpgroupSize, entry, consumer,
              round_down((pool - consumer * consumer_threads) / kWarpgroupSize)};
  }
  const int threads = producer == Producer::None ? 0 : producer == Producer::Tma ? kWarpSize : kWarpgroupSize;
  const int entry = entry_registers(consumer_threads + threads, blocks_per_sm);
  return {threads, entry, entry, entry};
}

}  // namespace tlc
