// Happens-before, as vector clocks.
//
// An agent is anything whose actions come one after another: a thread, a thread's stream of cp.async or of
// TMA stores, a warp's stream of wgmma, the phases of a barrier. An action happens before a thread's present
// if the thread knows its agent up to the action's time. Threads learn only by synchronising, so what they
// know does not depend on the luck of the schedule.
#pragma once

#include <vector>

#include "runtime/cpu/common/lanes.h"
#include "runtime/cpu/common/releases.h"

namespace tlc::sim {

using Agent = uint32_t;
using Time = uint32_t;

struct Event {
  Agent agent = 0;
  Time time = 0;
};
// Nothing ever learns of it.
inline constexpr Event kNeverDone = {0, 1};

struct Knowledge {
  Time done = 0;    // the agent's actions up to this time have happened
  Time fenced = 0;  // and up to this time, a proxy fence lies on the way from them
};

class Clock {
 public:
  Knowledge operator[](Agent agent) const { return agent < entries_.size() ? entries_[agent] : Knowledge(); }
  bool knows(Event event) const { return (*this)[event.agent].done >= event.time; }

  void raise(Agent agent, Knowledge knowledge);
  void join(const Clock& other);
  void fence();

  // The releases to global memory that are known. They alone tell of other clusters, whose agents are their
  // own.
  cpu::Past past;

 private:
  std::vector<Knowledge> entries_;
};

// Numbers the agents of one cluster.
class Agents {
 public:
  Agent add(int count = 1) { return (next_ += count) - count; }

 private:
  Agent next_ = 1;
};

// What a thread does that is an agent of its own.
enum class Stream : uint8_t { Thread, CpAsync, TmaStore };

// What each lane of a warp knows.
class WarpClocks {
 public:
  explicit WarpClocks(Agents& agents);

  // The event of something that a lane does or issues now.
  Event event(Stream stream, int lane);
  // How far the warp has come. Every release by any of its lanes tells of this; it orders no data.
  Event progress() const { return {progress_, now_}; }
  // Separates what was done so far from what follows, and returns the time of the former.
  Time tick() { return now_++; }

  // What all of `lanes` know.
  Knowledge view(cpu::Mask lanes, Agent agent) const;
  bool knows(cpu::Mask lanes, Event event) const { return view(lanes, event.agent).done >= event.time; }

  // Adds what the lanes have learned from others to `clock`, but nothing of their own accesses.
  void relay(cpu::Mask lanes, Clock& clock);
  // Adds all that the lanes know to `clock`.
  void release(cpu::Mask lanes, Clock& clock);
  void acquire(cpu::Mask lanes, const Clock& clock);
  // Whether all of `lanes` know of a release.
  bool has_acquired(cpu::Mask lanes, cpu::Release release) const;
  // Every lane learns what any knows. Returns that.
  const Clock& synchronize();

  // A lane has waited for its own stream.
  void complete(Stream stream, int lane, Time time) {
    own_[static_cast<int>(stream)].lanes[lane].done = time;
  }
  // The whole warp has waited for an event.
  void complete(Event event);
  void proxy_fence(cpu::Mask lanes);

 private:
  // Lanes that have learned the same from others. There is usually one group.
  struct Group {
    cpu::Mask lanes;
    Clock learned;
  };
  // What each lane knows of itself is kept apart, so that it does not split the groups.
  struct Own {
    Agent first = 0;  // 0 until the stream is used, which keeps clocks short
    std::array<Knowledge, cpu::kLanes> lanes;
  };

  Knowledge own(const Own& stream, int lane) const;
  void split(cpu::Mask lanes);

  Agents& agents_;
  Agent progress_;
  Time now_ = 1;
  std::vector<Group> groups_;
  std::array<Own, 3> own_;
};

}  // namespace tlc::sim
