#include "compiler/target/target.h"

#include <algorithm>
#include <array>

namespace tlc {

std::span<const Target> targets() {
  constexpr uint32_t kSinceHopper =
      kFp8 | kStoreMatrix | kElect | kTryWait | kBf16Arithmetic | kBf16Atomics | kVectorAtomics;
  static constexpr std::array kTargets = {
      Target{.name = "sm_90a",
             .compute_capability = 90,
             .shared_bytes = int64_t{227} * 1024,
             .multiprocessors = 132,
             .tensor_flops_per_cycle = 4096,
             .features = kSinceHopper | kTma | kWgmma | kClusters | kSetMaxRegisters},
      Target{.name = "sm_80",
             .compute_capability = 80,
             .shared_bytes = int64_t{163} * 1024,
             .multiprocessors = 108,
             .tensor_flops_per_cycle = 2048},
      Target{.name = "sm_86",
             .compute_capability = 86,
             .shared_bytes = int64_t{99} * 1024,
             .multiprocessors = 84,
             .tensor_flops_per_cycle = 1024,
             .resident_threads = 1536},
      Target{.name = "sm_89",
             .compute_capability = 89,
             .shared_bytes = int64_t{99} * 1024,
             .multiprocessors = 142,
             .tensor_flops_per_cycle = 1024,
             .resident_threads = 1536,
             .features = kFp8 | kFp8MmaSync},
      Target{.name = "sm_100",
             .compute_capability = 100,
             .shared_bytes = int64_t{227} * 1024,
             .multiprocessors = 148,
             .tensor_flops_per_cycle = 2048,
             .features = kSinceHopper},
      Target{.name = "sm_120",
             .compute_capability = 120,
             .shared_bytes = int64_t{99} * 1024,
             .multiprocessors = 188,
             .tensor_flops_per_cycle = 1024,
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
