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

}  // namespace

double together(double a, double b, double c) {
  const auto fourth = [](double x) { return x * x * x * x; };
  return std::sqrt(std::sqrt(fourth(a) + fourth(b) + fourth(c)));
}

Timing timing_of(const Workload& work, Deal deal, const Target& target, bool follows) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double padding = real((work.first_extent + deal.sharers - 1) / deal.sharers * deal.sharers) /
                         real(std::max<int64_t>(work.first_extent, 1));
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
  return best;
}

}  // namespace tlc
