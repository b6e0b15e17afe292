#include "runtime/cpu/sim/releases.h"

#include <utility>

namespace tlc::sim {
namespace {

Clock& clock_for(uint32_t cluster, Released& element) {
  if (element.cluster != cluster) {
    const Clock earlier = std::exchange(element, {.cluster = cluster}).clock;
    element.clock.past = earlier.past;
  }
  return element.clock;
}

}  // namespace

void Releases::release(WarpClocks& clocks, int lane, uint32_t cluster, Released& element) {
  Clock own;
  clocks.release(cpu::lane_bit(lane), own);
  Clock& gathered = clock_for(cluster, element);
  gathered.join(own);
  own.past = {};
  by_cluster_[cluster].push_back({chains_.release(gathered.past), std::move(own)});
}

void Releases::acquire(WarpClocks& clocks, int lane, uint32_t cluster, Released& element) {
  clocks.acquire(cpu::lane_bit(lane), clock_for(cluster, element));
}

bool Releases::knows(const WarpClocks& clocks, cpu::Mask lanes, uint32_t cluster, Event event) const {
  const auto releases = by_cluster_.find(cluster);
  return releases != by_cluster_.end() &&
         std::any_of(releases->second.rbegin(), releases->second.rend(), [&](const Told& told) {
           return told.clock.knows(event) && clocks.has_acquired(lanes, told.release);
         });
}

}  // namespace tlc::sim
