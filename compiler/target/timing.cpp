#include "compiler/target/timing.h"

#include <algorithm>
#include <cmath>

namespace tlc {
namespace {

// These are fitted to the times of products in many tilings; docs/architecture.md has the method.
constexpr double kFirstLaunchNs = 7030;
constexpr double kNextLaunchNs = 3200;
constexpr double kPointNs = 1900;  // between two points of a block that is alone
constexpr double kSharingNs = 1190;
constexpr double kJoiningNs = 720;
constexpr double kPeerBytesPerNs = 17.8;
constexpr double kLoadBytesPerCycle = 90;  // of one multiprocessor
constexpr double kL2BytesPerCycle = 72;    // for each multiprocessor
// The parts of a loop are at different depths, so fewer blocks ask for the same line at once.
constexpr double kL2BytesPerCycleOfParts = 47;
// TMA fills in zeros more slowly than it loads.
constexpr double kCostOfOutside = 0.83;
// Each part of a loop should outlast the filling of its pipeline.
constexpr double kLeastSteps = 2;
// A smaller gain is within the model's error.
constexpr double kLeastGain = 1.02;
constexpr double kLeastStepsOfSplit = 4;

double real(int64_t count) { return static_cast<double>(count); }
int64_t rounded_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// Of the whole waves, of the parts of the rest, and of their sum.
Timing timing_of_splits(const Workload& work, Deal deal, const Target& target, bool follows) {
  const Tail tail = tail_of(work, deal.sharers, target);
  const auto share = [&](int64_t points) {
    Workload some = work;
    some.points = points;
    some.memory_bytes *= real(points) / real(work.points);
    return some;
  };
  Workload parts = share(tail.points);
  parts.points *= deal.splits;
  parts.is_alone = true;
  const double part = std::ceil(work.steps / deal.splits) / work.steps;
  for (double* amount :
       {&parts.steps, &parts.loop_cycles, &parts.loop_bytes, &parts.shared_bytes, &parts.outside_bytes})
    *amount *= part;
  parts.other_cycles += work.sum_bytes / 2 / kStoredBytesPerCycle;

  const bool has_head = tail.points < work.points;
  const Deal plain{.sharers = deal.sharers};
  Timing timing = timing_of(parts, plain, target, follows || has_head);
  timing.ns +=
      timing_of({.is_alone = false, .memory_bytes = real(parts.points) * work.sum_bytes}, {}, target, true)
          .ns;
  if (has_head) timing.ns += timing_of(share(work.points - tail.points), plain, target, follows).ns;
  return timing;
}

}  // namespace

double together(double a, double b, double c) {
  const auto fourth = [](double x) { return x * x * x * x; };
  return std::sqrt(std::sqrt(fourth(a) + fourth(b) + fourth(c)));
}

Timing timing_of(const Workload& work, Deal deal, const Target& target, bool follows) {
  if (deal.splits > 1) return timing_of_splits(work, deal, target, follows);
  const double padding =
      real(rounded_up(work.first_extent, deal.sharers)) / real(std::max<int64_t>(work.first_extent, 1));
  const double blocks = std::max(real(work.points) * padding * deal.parts, 1.0);
  const double filled = blocks / target.multiprocessors_for(deal.parts * deal.sharers);
  const double waves =
      std::max(work.is_alone && work.longest < kLeastGain ? std::ceil(filled) : filled, work.longest);
  const double part = work.steps > 0 ? std::ceil(work.steps / deal.parts) / std::ceil(work.steps) : 1;

  const double busy = waves * part * work.loop_cycles * target.cycle_ns;
  const double loading = part * ((waves * work.loop_bytes) + (kCostOfOutside * work.outside_bytes)) /
                         kLoadBytesPerCycle * target.cycle_ns;
  const double from_l2 =
      blocks * part * (work.loop_bytes - (work.shared_bytes * (deal.sharers - 1) / deal.sharers)) /
      ((deal.parts > 1 ? kL2BytesPerCycleOfParts : kL2BytesPerCycle) * target.multiprocessors) *
      target.cycle_ns;
  const double others = (work.hides_others ? 1 : waves) *
                        std::max(work.other_cycles, work.other_bytes / kLoadBytesPerCycle) / deal.parts *
                        target.cycle_ns;
  const double memory = work.memory_bytes / target.memory_bytes_per_ns;

  double inside = together(busy, loading, from_l2) + others;
  if (work.is_alone && work.steps > 0) inside += (waves - 1) * kPointNs;
  double fixed = (follows ? kNextLaunchNs : kFirstLaunchNs) + (deal.sharers > 1 ? kSharingNs : 0);
  if (deal.parts > 1)
    fixed += waves * (kJoiningNs + (work.sum_bytes * (deal.parts - 1) / deal.parts / kPeerBytesPerNs));

  using enum Timing::Bound;
  const std::array limits = {std::pair(fixed, Launch), std::pair(busy + others, Multiprocessor),
                             std::pair(std::max(loading, from_l2), L2), std::pair(memory, Memory)};
  return {fixed + together(inside, memory), std::ranges::max(limits).second};
}

Tail tail_of(const Workload& work, int sharers, const Target& target) {
  const int64_t wave = target.multiprocessors_for(sharers);
  const int64_t across = work.points / work.cut_extent;
  const int64_t in_waves = rounded_up(work.cut_extent, sharers) * across / wave * wave / across;
  const int64_t rest = work.cut_extent - std::min(in_waves / sharers * sharers, work.cut_extent);
  const int64_t splits = rest > 0 ? wave / (rounded_up(rest, sharers) * across) : 0;
  return splits > 1 ? Tail{rest * across, static_cast<int>(splits)} : Tail{};
}

Deal best_deal(const Workload& work, Deal most, const Target& target) {
  Deal best;
  if (!target.has(kClusters)) return best;
  double least = timing_of(work, best, target).ns / kLeastGain;
  const auto consider = [&](Deal deal) {
    if (const double ns = timing_of(work, deal, target).ns; ns < least)
      std::tie(least, best) = std::pair(ns, deal);
  };
  if (most.sharers > 1 && work.first_extent > 1) consider({.sharers = 2});
  for (int parts = 2; parts <= most.parts && parts * kLeastSteps <= work.steps &&
                      work.points * parts <= 2 * int64_t{target.multiprocessors};
       ++parts)
    consider({.parts = parts});
  // Only points of one length leave a last wave.
  if (most.splits == 1 || !work.is_alone || work.longest >= kLeastGain) return best;
  for (int sharers = 1; sharers <= std::min<int64_t>(most.sharers, work.first_extent); ++sharers) {
    const int splits =
        std::min({most.splits, tail_of(work, sharers, target).splits,
                  static_cast<int>(std::min<double>(work.steps / kLeastStepsOfSplit, most.splits))});
    if (splits > 1) consider({.sharers = sharers, .splits = splits});
  }
  return best;
}

}  // namespace tlc
