// What releases and acquires on global memory pass on, within a cluster and to later ones.
#pragma once

#include <unordered_map>

#include "runtime/cpu/sim/clocks.h"

namespace tlc::sim {

// All that has been released to one element. Clusters run one after another, so only the latest needs its
// agents.
struct Released {
  uint32_t cluster = 0;
  Clock clock;
};

class Releases {
 public:
  // `clocks` are those of a warp of `cluster`.
  void release(WarpClocks& clocks, int lane, uint32_t cluster, Released& element);
  static void acquire(WarpClocks& clocks, int lane, uint32_t cluster, Released& element);
  // Whether all of `lanes` know of an event of another cluster.
  [[nodiscard]] bool knows(const WarpClocks& clocks, cpu::Mask lanes, uint32_t cluster, Event event) const;

 private:
  struct Told {
    cpu::Release release;
    Clock clock;  // of the releasing thread
  };

  cpu::Chains chains_;
  std::unordered_map<uint32_t, std::vector<Told>> by_cluster_;
};

}  // namespace tlc::sim
