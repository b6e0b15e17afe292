// Times GPU work with events.
#include <tl/runtime.h>

#include <algorithm>

#include "runtime/fail.h"
#include "runtime/gpu/context.h"

namespace tl {
namespace {

using tlc::gpu::check;
using tlc::gpu::driver;

// Overwriting this many times the L2 cache also keeps the GPU busy while the host enqueues the timed work.
constexpr int64_t kFlushFactor = 4;

class Event {
 public:
  Event() { check(driver().cuEventCreate(&event_, CU_EVENT_DEFAULT), "create an event"); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { destroy_(event_); }

  void record(Stream stream) const { check(driver().cuEventRecord(event_, stream), "record an event"); }

  [[nodiscard]] double milliseconds_since(const Event& start) const {
    float elapsed = 0;
    check(driver().cuEventElapsedTime(&elapsed, start.event_, event_), "read an event");
    return elapsed;
  }

 private:
  CUevent event_ = nullptr;
  decltype(&cuEventDestroy) destroy_ = driver().cuEventDestroy;
};

}  // namespace

Timing time_on_gpu(const std::function<void()>& enqueue, const TimingOptions& options) {
  if (options.repeats < 1) tlc::throw_error("timing needs at least 1 repeat, not {}", options.repeats);
  const int64_t cache_bytes = tlc::gpu::Context::current().attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  const int64_t flush_bytes = options.flush_l2 ? kFlushFactor * cache_bytes : 0;
  const std::shared_ptr<void> flush = tlc::gpu::allocate(flush_bytes);
  const std::vector<std::pair<Event, Event>> events(options.repeats);

  for (int warmup = 0; warmup < options.warmups; ++warmup) enqueue();
  for (const auto& [start, stop] : events) {
    if (flush_bytes > 0) {
      check(driver().cuMemsetD8Async(tlc::gpu::device_pointer(flush.get()), 0, flush_bytes, options.stream),
            "flush the L2 cache");
    }
    start.record(options.stream);
    enqueue();
    stop.record(options.stream);
  }
  check(driver().cuStreamSynchronize(options.stream), "finish the GPU's work");

  std::vector<double> times;
  times.reserve(events.size());
  for (const auto& [start, stop] : events) times.push_back(stop.milliseconds_since(start));
  std::ranges::sort(times);
  return {.median_ms = (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2,
          .min_ms = times.front(),
          .max_ms = times.back()};
}

}  // namespace tl
