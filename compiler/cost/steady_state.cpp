// Plays a few steps of the loop. Each warpgroup runs its statements in order, and each unit serves its
// requests as they come.
#include "compiler/cost/steady_state.h"

#include "compiler/analysis/channels.h"
#include "compiler/tile/engines.h"

namespace tlc {
namespace {

constexpr int64_t kSteps = 8;
constexpr double kProductLatency = 80;
constexpr double kBarrierLatency = 40;
// By what share of a step warps have drifted apart when they meet, for reasons that are not played here.
constexpr double kSkew = 0.15;
// One warp alone cannot keep a unit busy.
constexpr double kLoneWarp = 1.2;

// One run of a statement.
struct Event {
  const Scheduled* statement;
  SmallVector<size_t> after_own;  // the events that this warpgroup must have finished
  SmallVector<size_t> after_all;  // and every warpgroup
  // Products whose registers it overwrites. It can compute its results meanwhile; see split_operand_loops.
  SmallVector<size_t> ends_after;
  bool follows_barrier = false;
};

class Events {
 public:
  explicit Events(const LoopSchedule& schedule) : schedule_(schedule) {
    for (int64_t step = 0; step < kSteps; ++step)
      for (const Scheduled& statement : schedule.statements) add(statement, step - statement.stage);
  }

  std::vector<Event> all;

 private:
  struct History {
    std::optional<size_t> writer;
    SmallVector<size_t> readers;
  };

  void add(const Scheduled& statement, int64_t iteration) {
    const size_t index = all.size();
    all.push_back({.statement = &statement, .follows_barrier = std::exchange(publishes_, false)});
    if (all.back().follows_barrier) last_barrier_ = index;
    for (const Access& access : accesses(statement.op)) {
      if (is_global(access.root) || is_channel(access.root)) continue;
      const bool is_versioned = schedule_.versioned.contains(access.root);
      History& history = histories_[{access.root, is_versioned ? iteration & 1 : 0}];
      if (history.writer) follow(*history.writer, access.root);
      if (!access.writes) {
        history.readers.push_back(index);
        continue;
      }
      for (const size_t reader : history.readers) {
        if (is_fragment(access.root) && isa<tile::ParallelOp>(statement.op))
          all.back().ends_after.push_back(reader);
        else
          follow(reader, access.root);
      }
      history = {index, {}};
      publishes_ |= is_versioned && is_shared(access.root) && access.root != schedule_.exchanged;
    }
  }

  void follow(size_t earlier, Value buffer) {
    Event& event = all.back();
    if (earlier + 1 == all.size()) return;
    // The tensor cores chain products by themselves.
    if (tile::is_asynchronous_product(event.statement->op) &&
        tile::is_asynchronous_product(all[earlier].statement->op))
      return;
    (is_shared(buffer) ? event.after_all : event.after_own).push_back(earlier);
    if (!is_shared(buffer) || buffer == schedule_.exchanged || earlier < last_barrier_) return;
    event.follows_barrier = true;
    last_barrier_ = all.size() - 1;
  }

  const LoopSchedule& schedule_;
  DenseMap<std::pair<Value, int64_t>, History> histories_;
  bool publishes_ = false;
  size_t last_barrier_ = 0;
};

struct Warpgroup {
  std::vector<double> ends;    // of the events so far
  std::vector<double> leaves;  // when it went on from each
};

// Nothing if another warpgroup has yet to get that far.
std::optional<double> start_of_next(const std::vector<Event>& events, ArrayRef<Warpgroup> all,
                                    const Warpgroup& own) {
  const size_t next = own.ends.size();
  if (next == events.size()) return std::nullopt;
  const Event& event = events[next];
  double start = next > 0 ? own.leaves.back() : 0;
  for (const size_t earlier : event.after_own) start = std::max(start, own.ends[earlier]);
  for (const Warpgroup& other : all) {
    for (const size_t earlier : event.after_all) {
      if (earlier >= other.ends.size()) return std::nullopt;
      start = std::max(start, other.ends[earlier]);
    }
    if (!event.follows_barrier || next == 0) continue;
    if (other.leaves.size() < next) return std::nullopt;
    start = std::max(start, other.leaves[next - 1] + kBarrierLatency);
  }
  return start;
}

void run(const Event& event, double start, double share, Cycles& free, Warpgroup& own) {
  const Scheduled& statement = *event.statement;
  const bool is_asynchronous = tile::is_asynchronous_product(statement.op);
  const double begun = std::max(start, free[static_cast<size_t>(Unit::Tensor)]);
  double end = start + (statement.work.busiest() * share * (is_asynchronous ? 1 : kLoneWarp));
  for (auto [cycles, when] : llvm::zip_equal(statement.work.cycles, free)) {
    if (cycles == 0) continue;
    when = std::max(when, start) + (cycles * share);
    end = std::max(end, when);
  }
  end += statement.work.latency;
  for (const size_t earlier : event.ends_after)
    if (earlier < own.ends.size()) end = std::max(end, own.ends[earlier]);
  own.ends.push_back(is_asynchronous ? end + kProductLatency : end);
  // A warpgroup goes on once its product has begun.
  own.leaves.push_back(is_asynchronous ? begun : end);
}

}  // namespace

double period_of(const LoopSchedule& schedule, int warpgroups) {
  if (schedule.statements.empty()) return 0;
  const std::vector<Event> events = Events(schedule).all;
  SmallVector<Warpgroup> all(warpgroups);
  Cycles free = {};
  for (size_t left = events.size() * all.size(); left > 0; --left) {
    std::pair<double, Warpgroup*> first = {INFINITY, &all.front()};
    for (Warpgroup& each : all)
      if (const std::optional<double> start = start_of_next(events, all, each); start && *start < first.first)
        first = {*start, &each};
    run(events[first.second->ends.size()], first.first, 1.0 / warpgroups, free, *first.second);
  }
  const auto end_of = [&](size_t steps) {
    double end = 0;
    for (const Warpgroup& each : all)
      end = std::max(end,
                     *llvm::max_element(ArrayRef(each.ends).take_front(steps * schedule.statements.size())));
    return end;
  };
  constexpr int64_t kMeasured = 4;
  const auto barriers = llvm::count_if(ArrayRef(events).take_back(schedule.statements.size()),
                                       std::mem_fn(&Event::follows_barrier));
  return (end_of(kSteps - 1) - end_of(kSteps - 1 - kMeasured)) / kMeasured *
         (1 + (kSkew * std::sqrt(barriers)));
}

}  // namespace tlc
