// Writes a timeline as trace events: a process for each block, and a thread for each warpgroup.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "runtime/inspect/profile/wording.h"

namespace tl {
namespace {

std::string quoted(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::string perfetto_trace(const Timeline& timeline) {
  std::vector<std::string> labels;
  labels.reserve(timeline.sites.size());
  for (const Timeline::Site& site : timeline.sites)
    labels.push_back(fmt::format(R"("name":{},"cat":{})",
                                 quoted(site.line > 0 ? site.text + ", " + tlc::place_of(site) : site.text),
                                 quoted(site.activity)));

  std::vector<std::string> events;
  const auto name = [&](std::string_view kind, std::string_view owner, const std::string& text) {
    events.push_back(
        fmt::format(R"({{"ph":"M","name":"{}_name",{},"args":{{"name":{}}}}})", kind, owner, quoted(text)));
  };
  std::map<std::pair<int, int64_t>, size_t> processes;
  std::map<size_t, int64_t> origins;
  size_t thread = 0;
  for (const Timeline::Track& track : timeline.tracks) {
    const auto [process, is_new] = processes.try_emplace({track.kernel, track.block}, processes.size() + 1);
    // Above every process's number, which would make it the main thread of that one.
    const std::string owner =
        fmt::format(R"("pid":{},"tid":{})", process->second, timeline.tracks.size() + ++thread);
    if (is_new)
      name("process", owner, fmt::format("{}, block {}", timeline.kernels.at(track.kernel), track.block));
    name("thread", owner,
         track.role == Timeline::kTensorCores ? "tensor cores (estimated)"
                                              : fmt::format("{} warpgroup {}", track.role, track.warpgroup));
    // The cycle counter is finer than the timer, so it places the tracks within a block.
    const int64_t origin = origins.try_emplace(process->second, track.start_ns).first->second;
    // Perfetto keeps whole nanoseconds, and a span that ends after the next begins is dropped or nested.
    const auto nanosecond = [&](int64_t cycle) {
      return origin +
             (timeline.gigahertz > 0 ? std::llround(static_cast<double>(cycle) / timeline.gigahertz) : 0);
    };
    int64_t cycle = track.start_cycle;
    for (const auto& [site, cycles] : track.spans) {
      const int64_t start = nanosecond(cycle);
      const int64_t length = nanosecond(cycle += cycles) - start;
      events.push_back(fmt::format(R"({{"ph":"X",{},{},"ts":{}.{:03},"dur":{}.{:03}}})", labels.at(site),
                                   owner, start / 1000, start % 1000, length / 1000, length % 1000));
    }
  }
  return fmt::format("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", fmt::join(events, ",\n"));
}

}  // namespace tl
