// Times GPU work with events.
#include "runtime/launcher/gpu/timing.h"

#include <algorithm>
#include <cmath>

#include "runtime/launcher/gpu/context.h"
#include "runtime/launcher/gpu/event.h"
#include "runtime/launcher/support/fail.h"

namespace tlc::gpu {
namespace {

// Overwriting this many times the L2 cache also keeps the GPU busy while the host enqueues the timed work.
constexpr int64_t kFlushFactor = 4;

}  // namespace

double Times::quantile(double share) const {
  const double position = share * static_cast<double>(sorted_ms.size() - 1);
  return std::lerp(sorted_ms[static_cast<size_t>(position)],
                   sorted_ms[static_cast<size_t>(std::ceil(position))], position - std::floor(position));
}

std::vector<Times> time_in_turns(std::span<const std::function<void()>> contenders,
                                 const tl::TimingOptions& options, bool rewarm) {
  if (options.repeats < 1) throw_error("timing needs at least 1 repeat, not {}", options.repeats);
  const int64_t cache_bytes = Context::current().attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  const int64_t flush_bytes = options.flush_l2 ? kFlushFactor * cache_bytes : 0;
  const std::shared_ptr<void> flush = allocate(flush_bytes);
  const std::vector<std::pair<Event, Event>> events(options.repeats * contenders.size());

  for (int warmup = 0; warmup < options.warmups; ++warmup)
    for (const std::function<void()>& enqueue : contenders) enqueue();
  for (size_t turn = 0; turn < events.size(); ++turn) {
    const std::function<void()>& enqueue = contenders[turn % contenders.size()];
    if (flush_bytes > 0)
      check(driver().cuMemsetD8Async(device_pointer(flush.get()), 0, flush_bytes, options.stream),
            "flush the L2 cache");
    if (rewarm) enqueue();
    events[turn].first.record(options.stream);
    enqueue();
    events[turn].second.record(options.stream);
  }
  check(driver().cuStreamSynchronize(options.stream), "finish the GPU's work");

  std::vector<Times> times(contenders.size());
  for (size_t turn = 0; turn < events.size(); ++turn)
    times[turn % times.size()].sorted_ms.push_back(
        events[turn].second.milliseconds_since(events[turn].first));
  for (Times& each : times) std::ranges::sort(each.sorted_ms);
  return times;
}

}  // namespace tlc::gpu

tl::Timing tl::time_on_gpu(const std::function<void()>& enqueue, const TimingOptions& options) {
  const tlc::gpu::Times times = tlc::gpu::time_in_turns({&enqueue, 1}, options)[0];
  return {.median_ms = times.quantile(0.5), .min_ms = times.quantile(0), .max_ms = times.quantile(1)};
}
