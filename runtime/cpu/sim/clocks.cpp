#include "runtime/cpu/sim/clocks.h"

#include <algorithm>
#include <limits>

namespace tlc::sim {
namespace {

using cpu::kLanes;
using cpu::LanesOf;
using cpu::Mask;

Knowledge most(Knowledge a, Knowledge b) { return {std::max(a.done, b.done), std::max(a.fenced, b.fenced)}; }

}  // namespace

void Clock::raise(Agent agent, Knowledge knowledge) {
  if (entries_.size() <= agent) entries_.resize(agent + 1);
  entries_[agent] = most(entries_[agent], knowledge);
}

void Clock::join(const Clock& other) {
  if (entries_.size() < other.entries_.size()) entries_.resize(other.entries_.size());
  std::ranges::transform(other.entries_, entries_, entries_.begin(), most);
  past.join(other.past);
}

void Clock::fence() {
  for (Knowledge& entry : entries_) entry.fenced = entry.done;
}

WarpClocks::WarpClocks(Agents& agents)
    : agents_(agents), progress_(agents.add()), groups_{{cpu::kAllLanes}} {}

Event WarpClocks::event(Stream stream, int lane) {
  Agent& first = own_[static_cast<int>(stream)].first;
  if (first == 0) first = agents_.add(kLanes);
  return {first + lane, now_};
}

Knowledge WarpClocks::own(const Own& stream, int lane) const {
  const bool in_program_order = &stream == &own_[static_cast<int>(Stream::Thread)];
  return {in_program_order ? now_ : stream.lanes[lane].done, stream.lanes[lane].fenced};
}

Knowledge WarpClocks::view(Mask lanes, Agent agent) const {
  Knowledge least = {std::numeric_limits<Time>::max(), std::numeric_limits<Time>::max()};
  for (const Group& group : groups_) {
    if ((group.lanes & lanes) == 0) continue;
    const Knowledge learned = group.learned[agent];
    least = {std::min(least.done, learned.done), std::min(least.fenced, learned.fenced)};
  }
  if (!std::has_single_bit(lanes)) return least;
  const int lane = *LanesOf{lanes};
  for (const Own& stream : own_)
    if (stream.first != 0 && agent == stream.first + lane) return most(least, own(stream, lane));
  return least;
}

void WarpClocks::relay(Mask lanes, Clock& clock) {
  for (const Group& group : groups_)
    if ((group.lanes & lanes) != 0) clock.join(group.learned);
  clock.raise(progress_, {tick()});
}

void WarpClocks::release(Mask lanes, Clock& clock) {
  for (const Own& stream : own_)
    for (const int lane : LanesOf{stream.first == 0 ? 0 : lanes})
      clock.raise(stream.first + lane, own(stream, lane));
  relay(lanes, clock);
}

void WarpClocks::split(Mask lanes) {
  for (size_t index = groups_.size(); index-- > 0;) {
    const Mask inside = groups_[index].lanes & lanes;
    if (inside == 0 || inside == groups_[index].lanes) continue;
    groups_[index].lanes &= ~inside;
    groups_.push_back({inside, groups_[index].learned});
  }
}

void WarpClocks::acquire(Mask lanes, const Clock& clock) {
  split(lanes);
  for (Group& group : groups_)
    if ((group.lanes & lanes) != 0) group.learned.join(clock);
}

bool WarpClocks::has_acquired(Mask lanes, cpu::Release release) const {
  return std::ranges::all_of(groups_, [&](const Group& group) {
    return (group.lanes & lanes) == 0 || group.learned.past.knows(release);
  });
}

const Clock& WarpClocks::synchronize() {
  Clock all;
  release(cpu::kAllLanes, all);
  groups_.resize(1);
  groups_[0] = {cpu::kAllLanes, std::move(all)};
  return groups_[0].learned;
}

void WarpClocks::complete(Event event) {
  for (Group& group : groups_) group.learned.raise(event.agent, {event.time});
}

void WarpClocks::proxy_fence(Mask lanes) {
  split(lanes);
  for (Group& group : groups_)
    if ((group.lanes & lanes) != 0) group.learned.fence();
  for (Own& stream : own_)
    for (const int lane : LanesOf{lanes}) stream.lanes[lane].fenced = own(stream, lane).done;
  tick();
}

}  // namespace tlc::sim
