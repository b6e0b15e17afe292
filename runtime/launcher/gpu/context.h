// What tlc keeps for each CUDA context, and memory in the current one.
#pragma once

#include <memory>
#include <optional>

#include "runtime/launcher/gpu/check_reports.h"
#include "runtime/launcher/gpu/device.h"
#include "runtime/launcher/gpu/scratch.h"

namespace tlc::gpu {

// While one lives, a context is the thread's current one.
class InContext {
 public:
  explicit InContext(CUcontext handle) { check(driver().cuCtxPushCurrent(handle), "use the CUDA context"); }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext popped = nullptr;
    pop_(&popped);
  }

 private:
  decltype(&cuCtxPopCurrent) pop_ = driver().cuCtxPopCurrent;
};

class Context : public Device {
 public:
  // The thread's current context. If it has none, the primary context of GPU `ordinal` is made current. A
  // primary context that has been ended is started again.
  static Context& current(int ordinal = 0);

  Context(CUcontext handle, uint64_t id);

  void make_current() const;
  [[nodiscard]] bool is_current() const;
  [[nodiscard]] bool is_alive() const;

  [[nodiscard]] CUcontext handle() const { return handle_; }
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }

  ScratchPool& scratch() { return scratch_; }
  CheckReports& checks() { return checks_; }
  // Throws for a check that has failed on this GPU and has not been raised. The call is for `program`.
  void raise_failed_check(std::string_view program, std::optional<CUstream> stream) const;
  // Gives the kernels that are still running a moment, and then prints the failures that no call has raised.
  void report_failed_checks();

  // Calls `release` with this context current, unless it is gone and has taken everything with it. For
  // destructors, so a failure is dropped.
  template <typename Release>
  void clean_up(Release release) const noexcept {
    if (!is_alive() || driver().cuCtxPushCurrent(handle_) != CUDA_SUCCESS) return;
    {
      const OutsideCaptures outside;
      release();
    }
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent(&popped);
  }

 private:
  CUcontext handle_;
  uint64_t id_;
  int multiprocessors_;

  ScratchPool scratch_;
  CheckReports checks_;
};

// Aligned to 256 bytes.
std::shared_ptr<void> allocate(int64_t bytes);
// These have finished when they return, so their results are there for every stream.
void set_bytes(void* destination, uint8_t value, int64_t bytes);
void upload(void* destination, const void* source, int64_t bytes);
// First waits for the work of every stream.
void download(void* destination, const void* source, int64_t bytes);

}  // namespace tlc::gpu
