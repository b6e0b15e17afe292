#include "compiler/target/target.h"

#include <algorithm>
#include <array>

namespace tlc {

// A cluster must lie in one group of multiprocessors, and the groups are of unequal sizes. These are an
// H100's.
int Target::multiprocessors_for(int cluster) const {
  constexpr std::array<int, kMaxClusterBlocks> kFilled = {132, 132, 117, 120, 110, 102, 105, 120};
  return multiprocessors * kFilled.at(std::clamp(cluster, 1, kMaxClusterBlocks) - 1) / kFilled.front();
}

std::span<const Target> targets() {
  constexpr uint32_t kSinceHopper =
      kFp8 | kStoreMatrix | kElect | kTryWait | kBf16Arithmetic | kBf16Atomics | kVectorAtomics;
  static constexpr std::array kTargets = {
      Target{.name = "sm_90a",
             .compute_capability = 90,
             .shared_bytes = int64_t{227} * 1024,
             .multiprocessors = 132,
             .tensor_flops_per_cycle = 4096,
             .cycle_ns = 0.574,
             .memory_bytes_per_ns = 2780,
             .features = kSinceHopper | kTma | kWgmma | kClusters | kSetMaxRegisters},
      Target{.name = "sm_80",
             .compute_capability = 80,
             .shared_bytes = int64_t{163} * 1024,
             .multiprocessors = 108,
             .tensor_flops_per_cycle = 2048,
             .cycle_ns = 0.71,
             .memory_bytes_per_ns = 1750},
      Target{.name = "sm_86",
             .compute_capability = 86,
             .shared_bytes = int64_t{99} * 1024,
             .multiprocessors = 84,
             .tensor_flops_per_cycle = 1024,
             .cycle_ns = 0.58,
             .memory_bytes_per_ns = 830,
             .resident_threads = 1536},
      Target{.name = "sm_89",
             .compute_capability = 89,
             .shared_bytes = int64_t{99} * 1024,
             .multiprocessors = 142,
             .tensor_flops_per_cycle = 1024,
             .cycle_ns = 0.41,
             .memory_bytes_per_ns = 780,
             .resident_threads = 1536,
             .features = kFp8 | kFp8MmaSync},
      Target{.name = "sm_100",
             .compute_capability = 100,
             .shared_bytes = int64_t{227} * 1024,
             .multiprocessors = 148,
             .tensor_flops_per_cycle = 2048,
             .cycle_ns = 0.55,
             .memory_bytes_per_ns = 6500,
             .features = kSinceHopper},
      Target{.name = "sm_120",
             .compute_capability = 120,
             .shared_bytes = int64_t{99} * 1024,
             .multiprocessors = 188,
             .tensor_flops_per_cycle = 1024,
             .cycle_ns = 0.4,
             .memory_bytes_per_ns = 1550,
             .resident_threads = 1536,
             .features = kSinceHopper | kFp8MmaSync},
  };
  return kTargets;
}

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, &Target::name);
  return found == targets().end() ? nullptr : &*found;
}

}  // namespace tlc
