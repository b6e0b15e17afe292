// Times several pieces of GPU work against one another.
#pragma once

#include <tl/runtime.h>

namespace tlc::gpu {

struct Times {
  std::vector<double> sorted_ms;

  // 0 is the least, 0.5 the median and 1 the greatest.
  [[nodiscard]] double quantile(double share) const;
};

// They take turns, so that a drift of the card's clock falls on all alike. With `rewarm`, each timed launch
// follows one of its own, which fills the cache after the flush.
std::vector<Times> time_in_turns(std::span<const std::function<void()>> contenders,
                                 const tl::TimingOptions& options, bool rewarm = false);

}  // namespace tlc::gpu
