// The hardware numbers of each GPU architecture that tlc compiles for.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tlc {

inline constexpr int kWarpgroupSize = 128;
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxResidentThreads = 2048;  // on one multiprocessor of any target
inline constexpr int kMaxRegisters = 255;         // of one thread
inline constexpr int kRegisterFile = 64 * 1024;   // of one multiprocessor
inline constexpr int kRegisterGranule = 8;
inline constexpr int kVectorBytes = 16;  // the widest access of one thread
inline constexpr int kMbarrierBytes = 8;
inline constexpr int kReservedSharedBytes = 1024;  // that the driver adds to each block
inline constexpr int kMaxClusterBlocks = 8;
inline constexpr int kTmaMaxRank = 5;
inline constexpr int kTmaMaxBox = 256;
inline constexpr int kWgmmaMaxColumns = 256;
inline constexpr int kTf32DroppedBits = 13;  // of an f32, which the tensor cores ignore

// Unless a program is compiled as `wide`, no size or tensor extent exceeds this, so that sums of a few
// coordinates provably fit 32 bits.
inline constexpr int64_t kNarrowSizeLimit = int64_t{1} << 28;
inline constexpr int64_t kMaxGridBlocks = (int64_t{1} << 31) - 1;

// What a target has and tlc uses there, one bit each.
enum Feature : uint16_t {
  kTma = 1 << 0,
  kWgmma = 1 << 1,
  kClusters = 1 << 2,
  kSetMaxRegisters = 1 << 3,  // setmaxnreg, by which a producer gives its registers to the consumers
  kFp8 = 1 << 4,
  kFp8MmaSync = 1 << 5,  // without it, ptxas widens the factors to f16
  kStoreMatrix = 1 << 6,
  kElect = 1 << 7,
  kTryWait = 1 << 8,  // mbarrier.try_wait
  kBf16Arithmetic = 1 << 9,
  kBf16Atomics = 1 << 10,
  kVectorAtomics = 1 << 11,
};

struct Target {
  std::string_view name;  // as NVRTC spells it
  int compute_capability;
  int64_t shared_bytes;        // that one block may use
  int multiprocessors;         // of the usual card
  int tensor_flops_per_cycle;  // of one multiprocessor, on 16-bit floats
  double cycle_ns;             // under load
  double memory_bytes_per_ns;  // that a copy reaches
  int resident_threads = kMaxResidentThreads;
  uint32_t features = 0;

  // Those that clusters of so many blocks can fill.
  [[nodiscard]] int multiprocessors_for(int cluster) const;
  [[nodiscard]] bool has(Feature feature) const { return (features & feature) != 0; }
};

std::span<const Target> targets();
// Null if there is none of that name.
const Target* find_target(std::string_view name);

}  // namespace tlc
