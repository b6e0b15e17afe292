// mbarriers. A wait names a phase only by its parity, and an arrival names none, so three rules make every
// schedule count them in the same phases:
//   - an arrival or a copy that counts in phase n happens after a wait has seen phase n - 1 end;
//   - so does a wait for phase n, which could otherwise pass on phase n - 2;
//   - a wait for phase n happens before phase n + 1 ends, or it could be lapped.
#include "compiler/target/target.h"
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;  // of arrivals and of bytes

void end_phase(Mbarrier& mbarrier, const Instruction& at) {
  if (mbarrier.in_flight > 0) {
    cpu::fail(at.op,
              fmt::format("phase {} of the mbarrier at {} can end before a copy that counts in it has landed",
                          mbarrier.phases, mbarrier.address),
              mbarrier.signalled_at->op, "the last such copy is here");
  }
  for (const Mbarrier::Wait& wait : mbarrier.waits) {
    if (wait.phases != mbarrier.phases || mbarrier.gathering.knows(wait.progress)) continue;
    cpu::fail(wait.at->op,
              fmt::format("{} can be lapped at the mbarrier at {}: nothing keeps phase {} from ending before "
                          "this wait has passed",
                          wait.warp->name(), mbarrier.address, mbarrier.phases),
              at.op, "that phase ends here");
  }
  llvm::erase_if(mbarrier.waits, [&](const Mbarrier::Wait& wait) { return wait.phases == mbarrier.phases; });
  mbarrier.gathering.raise(mbarrier.agent, {++mbarrier.phases});
  mbarrier.ended = mbarrier.gathering;
  mbarrier.ended_at = &at;
  mbarrier.pending = mbarrier.arrivals;
  for (const Mbarrier::Wait& wait : mbarrier.waits) wait.warp->wake(wait.lanes, mbarrier.ended);
}

void count(Mbarrier& mbarrier, int arrivals, int64_t expected_bytes, const Instruction& at) {
  mbarrier.pending -= arrivals;
  mbarrier.bytes += expected_bytes;
  if (mbarrier.pending < 0) {
    cpu::fail(at.op, fmt::format("phase {} of the mbarrier at {} gets more than its {} arrivals",
                                 mbarrier.phases, mbarrier.address, mbarrier.arrivals));
  }
  if (std::abs(mbarrier.bytes) > kMaxCount)
    cpu::fail(at.op,
              fmt::format("the mbarrier at {} cannot count {} bytes", mbarrier.address, mbarrier.bytes));
  if (mbarrier.pending == 0 && mbarrier.bytes == 0) end_phase(mbarrier, at);
}

// Removes from `lanes`, and returns, those that have the first one's value.
Mask take_alike(Mask& lanes, const Lanes& values, const Lanes& more_values) {
  const int first = *LanesOf{lanes};
  Mask alike = 0;
  for (const int lane : LanesOf{lanes})
    if (values.bits[lane] == values.bits[first] && more_values.bits[lane] == more_values.bits[first])
      alike |= cpu::lane_bit(lane);
  lanes &= ~alike;
  return alike;
}

}  // namespace

void deliver(const Signal& signal) {
  --signal.mbarrier->in_flight;
  count(*signal.mbarrier, signal.arrivals, -signal.bytes, *signal.at);
}

ThreadBlock& Warp::block_of_rank(uint64_t rank, const Instruction& at) const {
  if (rank >= cluster_.blocks.size())
    cpu::fail(at.op,
              fmt::format("out of bounds: a cluster of {} has no block {}", cluster_.blocks.size(), rank));
  return cluster_.blocks[rank];
}

Mbarrier& Warp::find_mbarrier(ThreadBlock& block, uint32_t address, Mask lanes, const Instruction& at) const {
  const auto early = [&] {
    return fmt::format("{} can use the mbarrier at {} in block {} before it is initialised", name(), address,
                       block.index);
  };
  const auto found = block.mbarriers.find(address);
  if (found == block.mbarriers.end()) cpu::fail(at.op, early());
  Mbarrier& mbarrier = found->second;
  if (!clocks_.knows(lanes, mbarrier.initialized))
    cpu::fail(at.op, early(), mbarrier.initialized_at->op, "no barrier follows the initialisation here");
  if ((&block != &block_ || isa<thread::TmaLoadOp>(at.op)) && !clocks_.knows(lanes, mbarrier.published)) {
    cpu::fail(at.op, early(), mbarrier.initialized_at->op,
              "TMA and other blocks need a fence, and then a barrier, after the initialisation here");
  }
  return mbarrier;
}

Mbarrier& Warp::mbarrier_to_signal(ThreadBlock& block, uint32_t address, Mask lanes,
                                   const Instruction& at) const {
  Mbarrier& mbarrier = find_mbarrier(block, address, lanes, at);
  if (!clocks_.knows(lanes, {mbarrier.agent, mbarrier.phases})) {
    cpu::fail(
        at.op,
        fmt::format("race on the mbarrier at {} in block {}: {} signals phase {}, and no wait keeps that "
                    "from counting in the phase before",
                    address, block.index, name(), mbarrier.phases),
        mbarrier.ended_at->op, "the phase before ended here");
  }
  return mbarrier;
}

// The completion of a copy publishes the copy, and not the issuing thread's other accesses.
void Warp::send(const Signal& signal, Mask lanes) {
  clocks_.relay(lanes, signal.mbarrier->gathering);
  ++signal.mbarrier->in_flight;
  signal.mbarrier->signalled_at = signal.at;
  cluster_.signals.push_back(signal);
}

void Warp::arrive(const Instruction& at, Mask lanes, const Lanes* ranks, int64_t bytes) {
  const Lanes& addresses = address(at, 0, lanes);
  while (lanes != 0) {
    const Mask alike = take_alike(lanes, addresses, ranks != nullptr ? *ranks : addresses);
    const int first = *LanesOf{alike};
    ThreadBlock& block = ranks != nullptr ? block_of_rank(ranks->bits[first], at) : block_;
    Mbarrier& mbarrier = mbarrier_to_signal(block, addresses.bits[first], alike, at);
    for (const int lane : LanesOf{&block != &block_ ? alike : 0})
      block.must_outlive(clocks_.event(Stream::Thread, lane), at);
    clocks_.release(alike, mbarrier.gathering);
    count(mbarrier, std::popcount(alike), bytes * std::popcount(alike), at);
  }
}

void Warp::mbarrier_init(const Instruction& at) {
  const auto arrivals = static_cast<int64_t>(cast<thread::MbarrierInitOp>(at.op).getArrivals());
  if (arrivals < 1 || arrivals > kMaxCount)
    cpu::fail(at.op, fmt::format("an mbarrier cannot count {} arrivals", arrivals));
  for (const int lane : LanesOf{active()}) {
    const auto place = static_cast<uint32_t>(address(at, 0, active()).bits[lane]);
    const Event now = clocks_.event(Stream::Thread, lane);
    Probe write = probe(at, lane, Engine::MbarrierInit, true, now);
    block_.shared.access(place, kMbarrierBytes, write, at);
    block_.mbarriers[place] = {.address = place,
                               .agent = cluster_.agents.add(),
                               .arrivals = arrivals,
                               .initialized_at = &at,
                               .initialized = now,
                               .pending = arrivals};
  }
}

void Warp::mbarrier_arrive(const Instruction& at) {
  const Mask lanes = predicate(at, 1);
  arrive(at, lanes, cast<thread::MbarrierArriveOp>(at.op).getRank() ? &address(at, 2, lanes) : nullptr, 0);
}

void Warp::mbarrier_expect(const Instruction& at) {
  arrive(at, active(), nullptr, static_cast<int64_t>(cast<thread::MbarrierExpectOp>(at.op).getBytes()));
}

void Warp::cp_async_arrive(const Instruction& at) {
  const Lanes& addresses = address(at, 0, active());
  for (Mask lanes = active(); lanes != 0;) {
    const Mask alike = take_alike(lanes, addresses, addresses);
    Mbarrier& mbarrier = mbarrier_to_signal(block_, addresses.bits[*LanesOf{alike}], alike, at);
    for (const int lane : LanesOf{alike}) {
      const Event copies = clocks_.event(Stream::CpAsync, lane);
      mbarrier.gathering.raise(copies.agent, {copies.time});
    }
    send({&mbarrier, &at, std::popcount(alike), 0}, alike);
  }
}

// Unlike a copy, it publishes what its thread has done before.
void Warp::post(const Instruction& at) {
  constexpr int kBytes = 4;
  for (const int lane : LanesOf{active()}) {
    const Mask own = cpu::lane_bit(lane);
    ThreadBlock& block = block_of_rank(address(at, 3, own).bits[lane], at);
    Mbarrier& mbarrier = mbarrier_to_signal(block, address(at, 2, own).bits[lane], own, at);
    const Event landed = {mbarrier.agent, mbarrier.phases + 1};
    block.must_outlive(landed, at);
    Probe write = probe(at, lane, Engine::Thread, true, landed);
    block.shared.access(address(at, 0, own).bits[lane], kBytes, write, at)
        .store(0, kBytes, operand(at, 1).get(lane));
    clocks_.release(own, mbarrier.gathering);
    send({&mbarrier, &at, 0, kBytes}, own);
  }
}

void Warp::mbarrier_wait(const Instruction& at) {
  Mbarrier& mbarrier = find_mbarrier(block_, uniform(at, 0, "an mbarrier's address"), active(), at);
  const uint64_t parity = uniform(at, 1, "an mbarrier's parity");
  if (parity > 1) cpu::fail(at.op, fmt::format("an mbarrier's parity is 0 or 1, not {}", parity));
  const bool passes = mbarrier.phases % 2 != parity;
  const Time phases = mbarrier.phases + (passes ? 0 : 1);
  if (phases > 1 && !clocks_.knows(active(), {mbarrier.agent, phases - 1})) {
    cpu::fail(
        at.op,
        fmt::format("{} can pass the mbarrier at {} on the wrong phase: it waits for phase {}, and nothing "
                    "tells it that phase {} has ended",
                    name(), mbarrier.address, phases - 1, phases - 2),
        mbarrier.ended_at->op, "the latest phase ended here");
  }
  mbarrier.waits.push_back({this, active(), &at, clocks_.progress(), phases});
  if (passes) {
    clocks_.acquire(active(), mbarrier.ended);
  } else {
    waiting_at_ = &at;
  }
}

}  // namespace tlc::sim
