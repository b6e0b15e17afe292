// The few words of GPU memory that keep a launch apart from those that can run at the same time: the counters
// of its work queues, and its failure mark.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "compiler/plan/plan.h"
#include "runtime/launcher/gpu/driver.h"

namespace tlc::gpu {

struct Scratch {
  static constexpr int64_t kCounterBytes = plan::kMaxCounters * sizeof(uint32_t);
  static constexpr int64_t kBytes = kCounterBytes + sizeof(uint64_t);

  [[nodiscard]] CUdeviceptr counter(int index) const { return address + (index * sizeof(uint32_t)); }
  [[nodiscard]] CUdeviceptr failure_mark() const { return address + kCounterBytes; }

  CUdeviceptr address = 0;
};

// That of one context, which is current for every call.
class ScratchPool {
 public:
  // CUDA does not say when a stream ends. So only this many own their scratch, and the later ones borrow it
  // for each launch.
  static constexpr size_t kOwningStreams = 1024;

  // Makes sure that some is at hand, so that a launch need not allocate.
  void reserve();
  // `enqueue` starts the launch. Its counters are zero, and its failure mark is below any new call number.
  void lend(const Destination& destination, const std::function<void(Scratch)>& enqueue);
  // The first of `count` numbers that no earlier call has had.
  uint64_t call_number(size_t count) { return next_number_.fetch_add(count, std::memory_order_relaxed); }

 private:
  struct Loan {
    Scratch scratch;
    CUevent finished = nullptr;
  };

  void refill();
  Scratch take();
  Scratch take_for_graph(CUgraph graph);
  Loan borrow();

  std::atomic<uint64_t> next_number_ = 1;
  std::mutex mutex_;
  std::vector<Scratch> unused_;
  std::unordered_map<uint64_t, Scratch> owned_;  // by the identifier of a stream
  std::deque<Loan> loans_;                       // the oldest first
  // The driver ends graphs on a thread of its own, which must not wait for one that is in the driver.
  std::mutex returned_mutex_;
  std::vector<Scratch> returned_;
};

}  // namespace tlc::gpu
