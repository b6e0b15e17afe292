#include "compiler/target/target.h"

#include <algorithm>
#include <array>

namespace tlc {

std::span<const Target> targets() {
  static constexpr std::array kTargets = {
      Target{.name = "sm_90a",
             .compute_capability = 90,
             .shared_bytes = int64_t{227} * 1024,
             .multiprocessors = 132,
             .tensor_flops_per_cycle = 4096,
             .has_tma = true,
             .has_wgmma = true},
  };
  return kTargets;
}

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, &Target::name);
  return found == targets().end() ? nullptr : &*found;
}

}  // namespace tlc
