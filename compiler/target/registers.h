// How a multiprocessor's registers are divided among the threads of a block.
#pragma once

#include <cstdint>

namespace tlc {

// What ptxas needs beside the operands of a wgmma; with less it serialises every one.
inline constexpr int kScratchRegisters = 32;

// ptxas keeps the operands of a running product above the first registers.
inline constexpr int kBelowOperands = 26;
// It also fits each wgmma into the registers that a thread has at launch.
constexpr int most_wgmma_columns(int entry_registers) { return 2 * (entry_registers - kBelowOperands); }

enum class Producer : uint8_t {
  None,
  Tma,      // one thread issues every load
  Threads,  // a warpgroup moves some of the data itself
  Turning,  // and turns blocks of bytes in its registers
};

// With these a producer turns 128 bytes at a time, and else 64.
inline constexpr int kTurningRegisters = 104;

struct RegisterPlan {
  int producer_threads;
  int entry;  // of every thread, at launch
  int consumer;
  int producer;

  [[nodiscard]] bool rebalances() const { return consumer != entry; }
};

// With `rebalance`, the producer gives the consumers the registers that it can spare. If the `accumulators`
// of one loop would still leave those next to none, a TMA producer makes do with the fewest that there can
// be.
RegisterPlan plan_registers(int consumer_threads, Producer producer, int blocks_per_sm, bool rebalance,
                            int64_t accumulators = 0);

}  // namespace tlc
