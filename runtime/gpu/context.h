// What tlc keeps for each CUDA context, and memory in the current one.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "compiler/target/target.h"
#include "runtime/gpu/driver.h"

namespace tlc::gpu {

// How many counters one kernel may have.
inline constexpr int kCountersPerLaunch = 8;

class Context {
 public:
  // The thread's current context. If it has none, the primary context of GPU `ordinal` is made current.
  static Context& current(int ordinal = 0);

  explicit Context(CUcontext handle);

  [[nodiscard]] int ordinal() const { return device_; }
  [[nodiscard]] int attribute(CUdevice_attribute which) const;
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }
  [[nodiscard]] std::string name() const;
  // Throws if tlc has none for this GPU.
  [[nodiscard]] const Target& target() const;

  // Zeroed words for a launch on `stream`, which no launch that can run at the same time is given.
  CUdeviceptr counters(CUstream stream);
  // Makes sure that `counters` has words at hand, since it may not allocate while a stream is captured.
  void reserve_counters();

  // Calls `release` with this context current. For destructors, so a failure is dropped.
  template <typename Release>
  void clean_up(Release release) const noexcept {
    if (driver().cuCtxPushCurrent(handle_) != CUDA_SUCCESS) return;
    release();
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent(&popped);
  }

 private:
  void refill_counters();
  CUdeviceptr fresh_counters();

  CUcontext handle_;
  CUdevice device_ = 0;
  int multiprocessors_ = 0;
  int compute_capability_ = 0;

  std::mutex mutex_;
  std::unordered_map<uint64_t, CUdeviceptr> stream_counters_;
  CUdeviceptr next_counters_ = 0;
  CUdeviceptr end_of_counters_ = 0;
};

// Aligned to 256 bytes.
std::shared_ptr<void> allocate(int64_t bytes);
// These have finished when they return, so their results are there for every stream.
void set_bytes(void* destination, uint8_t value, int64_t bytes);
void upload(void* destination, const void* source, int64_t bytes);
// First waits for the work of every stream.
void download(void* destination, const void* source, int64_t bytes);

}  // namespace tlc::gpu
