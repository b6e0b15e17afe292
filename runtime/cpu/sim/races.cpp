#include "runtime/cpu/sim/races.h"

#include "runtime/cpu/common/report.h"

namespace tlc::sim {
namespace {

bool in_async_proxy(Engine engine) { return engine == Engine::Wgmma || engine == Engine::Tma; }

std::string describe(const Access& access) {
  const char* what = access.atomic ? "an atomic" : access.writes ? "a store" : "a load";
  if (access.engine == Engine::MbarrierInit) what = "the initialisation of an mbarrier";
  if (access.engine == Engine::CpAsync) what = access.writes ? "a cp.async write" : "a cp.async read";
  if (access.engine == Engine::Tma) what = access.writes ? "a TMA write" : "a TMA read";
  if (access.engine == Engine::Wgmma)
    return fmt::format("a wgmma read by warp {} of block {}", access.thread / cpu::kLanes, access.block);
  return fmt::format("{} by thread {} of block {}", what, access.thread, access.block);
}

}  // namespace

void AccessLog::compact(llvm::function_ref<void(VisitCell)> for_each_cell) {
  const std::vector<Access> old = std::exchange(accesses_, std::vector<Access>(1));
  std::vector<uint32_t> moved(old.size());
  llvm::SmallDenseSet<std::pair<uint32_t, Agent>, 16> seen;
  size_t cells = 0;
  // Whoever knows an agent's latest read knows its earlier ones. Lists stay newest first.
  const auto move_list = [&](uint32_t& head) {
    if (head != 0 && moved[head] == 0) {
      seen.clear();
      moved[head] = accesses_.size();
      for (uint32_t read = head; read != 0; read = old[read].older) {
        if (!seen.insert({cluster_of(old[read]), old[read].event.agent}).second) continue;
        const uint32_t copy = add(old[read]);
        accesses_[copy].older = copy + 1;
      }
      accesses_.back().older = 0;
    }
    head = moved[head];
  };
  for_each_cell([&](Cell& cell) {
    move_list(cell.write);
    move_list(cell.reads);
    move_list(cell.atomics);
    ++cells;
  });
  compact_at_ = std::max({kLeastCompaction, 2 * accesses_.size(), cells / 4});
}

void Probe::touch(std::span<Cell> cells, Place place) {
  for (Cell& cell : cells) {
    if (cell != before_) advance(cell, {place.tensor, place.offset + (&cell - cells.data())});
    cell = after_;
  }
}

void Probe::advance(Cell cell, Place place) {
  if (cell.write != 0 && cell.write != before_.write) check(log_.accesses_[cell.write], place);
  if (access_.writes) check_list(cell.reads, place);
  if (!access_.atomic) check_list(cell.atomics, place);
  if (access_.atomic) {
    after_ = {cell.write, cell.reads,
              cell.atomics == before_.atomics ? after_.atomics : add_to(cell.atomics, place)};
  } else if (access_.writes) {
    if (after_.write == 0) after_.write = log_.add(access_);
  } else {
    after_ = {cell.write, cell.reads == before_.reads ? after_.reads : add_to(cell.reads, place),
              cell.atomics};
  }
  before_ = cell;
}

// Whatever comes after this access comes after those that it follows, so points that take turns on a tensor's
// element keep its lists short.
uint32_t Probe::add_to(uint32_t head, Place place) {
  const auto follows = [&](const Access& earlier) {
    const uint32_t cluster = log_.cluster_of(earlier);
    return earlier.engine == Engine::Thread &&
           (cluster == log_.cluster_of(access_)
                ? clocks_.knows(lanes_, earlier.event)
                : log_.releases_.knows(clocks_, lanes_, cluster, earlier.event));
  };
  if (place.tensor != nullptr && access_.engine == Engine::Thread)
    while (head != 0 && follows(log_.accesses_[head])) head = log_.accesses_[head].older;
  access_.older = head;
  return log_.add(access_);
}

void Probe::check_list(uint32_t head, Place place) const {
  for (uint32_t entry = head; entry != 0; entry = log_.accesses_[entry].older)
    check(log_.accesses_[entry], place);
}

void Probe::check(const Access& earlier, Place place) const {
  if (earlier.engine == Engine::MbarrierInit) fail(earlier, place, "these bytes are an mbarrier");
  if (earlier.engine == Engine::ReadOnlyLoad || access_.engine == Engine::ReadOnlyLoad)
    fail(earlier, place, "the load is marked read-only");
  if (log_.cluster_of(earlier) != log_.cluster_of(access_)) {
    if (!log_.releases_.knows(clocks_, lanes_, log_.cluster_of(earlier), earlier.event))
      fail(earlier, place, "blocks run in no order");
    if (in_async_proxy(access_.engine) && earlier.writes)
      fail(earlier, place, "the proxy fence covers only shared memory");
    return;
  }
  const Knowledge known = clocks_.view(lanes_, earlier.event.agent);
  if (known.done < earlier.event.time) {
    fail(earlier, place,
         earlier.engine == Engine::Thread ? "no barrier orders them"
                                          : "no wait, or no barrier after the wait, orders them");
  }
  if (!in_async_proxy(access_.engine) || in_async_proxy(earlier.engine)) return;
  if (place.tensor == nullptr && known.fenced < earlier.event.time)
    fail(earlier, place, "no proxy fence lies between them");
  if (place.tensor != nullptr && earlier.writes)
    fail(earlier, place, "the proxy fence covers only shared memory");
}

void Probe::fail(const Access& earlier, Place place, std::string_view why) const {
  const std::vector<cpu::Instruction>& instructions = log_.code_.instructions();
  const std::string where = place.tensor != nullptr
                                ? fmt::format("byte {} of {}", place.offset, *place.tensor)
                                : fmt::format("shared memory at {}", place.offset);
  cpu::fail(instructions[access_.instruction].op,
            fmt::format("race on {}: {} conflicts with {}, and {}", where, describe(access_),
                        describe(earlier), why),
            instructions[earlier.instruction].op, "the other access is here");
}

}  // namespace tlc::sim
