// Says what bounds a program, and what has changed between two of its profiles.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/inspect/profile/wording.h"

namespace tl {
namespace {

using tlc::percent;
using Site = Timeline::Site;

// The shares of a peak from which little is left to gain. A card under load runs well below its highest
// clock.
constexpr double kComputeBound = 0.6;
constexpr double kMemoryBound = 0.7;
// About what it takes to start a kernel and to fill and drain the memory system.
constexpr double kShortMs = 0.01;
constexpr double kFullWaves = 0.7;
constexpr double kLeastChange = 0.01;

// The one that runs longest if that is known, or else the one with the most work.
size_t main_kernel(const Profile& profile) {
  std::vector<double> weights;
  weights.reserve(profile.kernels.size());
  for (const KernelProfile& kernel : profile.kernels) weights.push_back(kernel.waves);
  if (profile.timeline) {
    std::vector<std::pair<int64_t, int64_t>> times(weights.size(), {INT64_MAX, 0});
    for (const Timeline::Track& track : profile.timeline->tracks) {
      auto& [first, last] = times[track.kernel];
      first = std::min(first, track.start_ns);
      last = std::max(last, track.start_ns + track.nanoseconds);
      weights[track.kernel] = static_cast<double>(last - first);
    }
  }
  return std::ranges::max_element(weights) - weights.begin();
}

struct Cause {
  const Site* largest = nullptr;
  double share = 0;
};

// The kind of activity on which the consumers spend most. Starting a product, waiting for it and waiting for
// a turn are one kind. With tensor cores, the time that their work covers costs nothing.
std::optional<Cause> chief_cause(const Timeline& timeline, int kernel) {
  const auto share = timeline.tensor_core_share(kernel) ? &Site::idle_share : &Site::share;
  std::map<std::string, Cause> kinds;
  for (const Site& site : timeline.sites) {
    if (site.kernel != kernel || site.role != "consumer" || site.count == 0) continue;
    const bool multiplies = site.activity == "result" || site.activity == "turn";
    Cause& kind = kinds[multiplies ? "product" : site.activity];
    if (kind.largest == nullptr || site.*share > kind.largest->*share) kind.largest = &site;
    kind.share += site.*share;
  }
  if (kinds.empty()) return std::nullopt;
  return std::ranges::max_element(kinds, {}, [](const auto& kind) { return kind.second.share; })->second;
}

Verdict by_cause(const Cause& cause, const std::string& kernel, bool has_products) {
  const Site& site = *cause.largest;
  const auto say = [&](const char* bound, std::string_view subject, std::string_view doing,
                       std::string_view cure) {
    return Verdict{bound, fmt::format("{} {}: for {} of the time its consumers {}{}, most at {} ({}). {}",
                                      subject, kernel, percent(cause.share), doing,
                                      has_products ? " while the tensor cores idle" : "", tlc::place_of(site),
                                      site.text, cure)};
  };
  if (site.activity == "load")
    return say("loads", "Late loads bound", "wait for tiles", "Try more stages, or tiles that reuse more.");
  if (site.activity == "store")
    return say("stores", "Stores bound", "wait for them", "Try more work for each stored tile.");
  if (site.activity == "barrier")
    return say("barriers", "Barriers bound", "wait at them",
               "Keep what a warp computes in its own registers.");
  if (site.activity == "grid")
    return say("grid", "Small grid points bound", "are between them", "Give each point more work.");
  if (site.activity == "work")
    return say("threads", "The threads' own work bounds", "run statements", "Make that line cheaper.");
  return say("products", "Products below the peak rate bound", "start them or wait for them",
             "Try larger tiles, and check for wgmma.");
}

}  // namespace

Verdict verdict(const Profile& profile) {
  if (profile.memory_share() >= kMemoryBound && profile.memory_share() >= profile.compute_share()) {
    return {"memory",
            fmt::format("Memory bounds this program: its tensors move at {} of the card's bandwidth.",
                        percent(profile.memory_share()))};
  }
  if (profile.compute_share() >= kComputeBound) {
    return {"products", fmt::format("The products bound this program: they run at {} of the card's peak.",
                                    percent(profile.compute_share()))};
  }
  if (profile.median_ms < kShortMs || profile.kernels.empty())
    return {"latency", "Latency bounds this program: it is too short to fill the card."};
  const size_t index = main_kernel(profile);
  const KernelProfile& kernel = profile.kernels[index];
  if (kernel.serialized_wgmma) {
    return {
        "serialised wgmma",
        fmt::format("Serialised products bound {}: ptxas makes each wgmma wait for the last.", kernel.name)};
  }
  // A partial wave leaves multiprocessors idle only if its blocks cannot spread out.
  const double rounds = kernel.waves * static_cast<double>(kernel.blocks_per_sm);
  if (const double used = rounds / std::ceil(rounds); used < kFullWaves) {
    return {"waves",
            fmt::format("The grid bounds {}: its {} points keep the multiprocessors busy for {} of the time. "
                        "Try smaller tiles.",
                        kernel.name, kernel.grid_points, percent(used))};
  }
  if (const std::optional<Timeline>& timeline = profile.timeline) {
    const int number = static_cast<int>(index);
    if (const std::optional<Cause> cause = chief_cause(*timeline, number))
      return by_cause(*cause, kernel.name, timeline->tensor_core_share(number).has_value());
  }
  return {"neither",
          fmt::format("Neither the products ({}) nor memory ({} of the peak) bound this program{}; a "
                      "timeline shows where its time goes.",
                      profile.flops ? percent(profile.compute_share()) : "not counted",
                      percent(profile.memory_share()),
                      kernel.spill_store_bytes > 0 ? ", and it spills registers" : "")};
}

Change compare_profiles(const Profile& earlier, const Profile& later) {
  Change change{.speedup = earlier.median_ms / later.median_ms};
  change.significant = (earlier.lower_quartile_ms > later.upper_quartile_ms ||
                        later.lower_quartile_ms > earlier.upper_quartile_ms) &&
                       std::abs(change.speedup - 1) >= kLeastChange;
  const auto note = [&](std::string_view what, const auto& before, const auto& now) {
    if (before != now) change.differences.push_back(fmt::format("{}: {}, was {}", what, now, before));
  };
  note("program", earlier.program, later.program);
  note("GPU", earlier.gpu, later.gpu);
  note("target", earlier.arch, later.arch);
  note("sizes", tlc::sizes_of(earlier), tlc::sizes_of(later));
  note("L2 cache", tlc::cache_of(earlier), tlc::cache_of(later));
  note("kernels", earlier.kernels.size(), later.kernels.size());
  for (size_t index = 0; index < std::min(earlier.kernels.size(), later.kernels.size()); ++index) {
    const KernelProfile& before = earlier.kernels[index];
    const KernelProfile& now = later.kernels[index];
    const std::string of = later.kernels.size() > 1 ? " of " + now.name : "";
    note("threads" + of, before.threads, now.threads);
    note("registers" + of, before.registers, now.registers);
    note("spilled bytes" + of, before.spill_store_bytes, now.spill_store_bytes);
    note("shared memory" + of, tlc::kibibytes(before.shared_bytes), tlc::kibibytes(now.shared_bytes));
  }
  return change;
}

}  // namespace tl
