// A CUDA event in the current context.
#pragma once

#include "runtime/launcher/gpu/driver.h"

namespace tlc::gpu {

class Event {
 public:
  explicit Event(CUevent_flags flags = CU_EVENT_DEFAULT) {
    check(driver().cuEventCreate(&event_, flags), "create an event");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { destroy_(event_); }

  void record(CUstream stream) const { check(driver().cuEventRecord(event_, stream), "record an event"); }

  // The event may be destroyed before the wait is over.
  void hold_back(CUstream stream) const {
    check(driver().cuStreamWaitEvent(stream, event_, CU_EVENT_WAIT_DEFAULT),
          "make one stream wait for another");
  }

  [[nodiscard]] double milliseconds_since(const Event& start) const {
    float elapsed = 0;
    check(driver().cuEventElapsedTime(&elapsed, start.event_, event_), "read an event");
    return elapsed;
  }

 private:
  CUevent event_ = nullptr;
  decltype(&cuEventDestroy) destroy_ = driver().cuEventDestroy;
};

}  // namespace tlc::gpu
