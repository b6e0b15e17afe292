// Estimates when the tensor cores were at work. No clock shows that, but a product takes a known time: it
// begins when it is issued, or else when the one before it ends.
#include <tl/profile.h>

#include <algorithm>

namespace tl {
namespace {

using Site = Timeline::Site;
using Track = Timeline::Track;

struct Interval {
  int64_t start;
  int64_t end;
  int site;
};

std::vector<Interval> intervals_of(const Track& track) {
  std::vector<Interval> intervals;
  intervals.reserve(track.spans.size());
  int64_t cycle = track.start_cycle;
  for (const auto& [site, cycles] : track.spans) {
    intervals.push_back({cycle, cycle + cycles, site});
    cycle += cycles;
  }
  return intervals;
}

class Estimate {
 public:
  explicit Estimate(Timeline& timeline) : timeline_(timeline) {}

  // Of one block's consumers.
  std::optional<Track> add_block(const std::vector<Track>& consumers) {
    const std::vector<Interval> busy = run_products(consumers);
    if (busy.empty()) return std::nullopt;
    Track track = std::ranges::min(consumers, {}, &Track::start_cycle);
    int64_t end = busy.back().end;
    for (const Track& consumer : consumers) end = std::max(end, charge_idle_time(consumer, busy));
    track.role = Timeline::kTensorCores;
    track.warpgroup = 0;
    track.cycles = end - track.start_cycle;
    track.spans.clear();
    const int idle = site_like({.kernel = track.kernel, .activity = "idle", .text = "idle"});
    int64_t cycle = track.start_cycle;
    const auto extend = [&](int site, int64_t until) {
      if (until == cycle) return;
      track.spans.push_back({site, until - cycle});
      timeline_.sites[site].share += static_cast<double>(until - std::exchange(cycle, until));
      ++timeline_.sites[site].count;
    };
    for (const auto& [start, stop, site] : busy) {
      const Site& issued = timeline_.sites[site];
      const int product = site_like({.kernel = issued.kernel,
                                     .activity = "multiply",
                                     .text = "multiply",
                                     .file = issued.file,
                                     .line = issued.line,
                                     .source = issued.source});
      extend(idle, start);
      extend(product, stop);
    }
    extend(idle, end);
    own_cycles_[track.kernel] += static_cast<double>(track.cycles);
    return track;
  }

  // Until now, the shares that it adds are in cycles.
  void finish() {
    for (Site& site : timeline_.sites) {
      if (!own_cycles_.contains(site.kernel)) continue;
      site.idle_share /= std::max(consumer_cycles_[site.kernel], 1.0);
      if (site.role != Timeline::kTensorCores) continue;
      site.mean_cycles = site.share / static_cast<double>(std::max<int64_t>(site.count, 1));
      site.share /= std::max(own_cycles_[site.kernel], 1.0);
      site.shares = {site.share};
    }
  }

 private:
  [[nodiscard]] std::vector<Interval> run_products(const std::vector<Track>& consumers) const {
    std::vector<Interval> busy;
    for (const Track& consumer : consumers)
      for (const Interval& interval : intervals_of(consumer))
        if (timeline_.sites[interval.site].tensor_cycles > 0) busy.push_back(interval);
    std::ranges::sort(busy, {}, &Interval::start);
    int64_t free = 0;
    for (auto& [start, end, site] : busy) {
      start = std::max(start, free);
      free = end = start + timeline_.sites[site].tensor_cycles;
    }
    return busy;
  }

  // Gives the cycle at which the track ends.
  int64_t charge_idle_time(const Track& consumer, const std::vector<Interval>& busy) {
    int64_t last = consumer.start_cycle;
    for (const auto& [start, end, site] : intervals_of(consumer)) {
      int64_t idle = end - start;
      for (auto product = std::ranges::upper_bound(busy, start, {}, &Interval::end);
           product != busy.end() && product->start < end; ++product)
        idle -= std::min(end, product->end) - std::max(start, product->start);
      timeline_.sites[site].idle_share += static_cast<double>(idle);
      last = end;
    }
    consumer_cycles_[consumer.kernel] += static_cast<double>(last - consumer.start_cycle);
    return last;
  }

  int site_like(Site site) {
    site.role = Timeline::kTensorCores;
    const auto [found, is_new] = numbers_.try_emplace({site.kernel, site.activity, site.file, site.line},
                                                      static_cast<int>(timeline_.sites.size()));
    if (is_new) timeline_.sites.push_back(std::move(site));
    return found->second;
  }

  Timeline& timeline_;
  std::map<std::tuple<int, std::string, std::string, int>, int> numbers_;
  // By kernel.
  std::map<int, double> own_cycles_;
  std::map<int, double> consumer_cycles_;
};

}  // namespace

std::optional<double> Timeline::tensor_core_share(int kernel) const {
  for (const Site& site : sites)
    if (site.kernel == kernel && site.activity == "idle") return 1 - site.share;
  return std::nullopt;
}

void estimate_tensor_cores(Timeline& timeline) {
  std::map<std::pair<int, int64_t>, std::vector<Track>> blocks;
  for (const Track& track : timeline.tracks) {
    if (track.role == Timeline::kTensorCores) return;
    if (track.role == "consumer") blocks[{track.kernel, track.block}].push_back(track);
  }
  Estimate estimate(timeline);
  for (const auto& [block, consumers] : blocks)
    if (std::optional<Track> track = estimate.add_block(consumers))
      timeline.tracks.push_back(std::move(*track));
  estimate.finish();
}

}  // namespace tl
