// A mutex that a child of fork() finds free, whichever of its parent's threads held it.
#pragma once

#include <unistd.h>

#include <atomic>

namespace tlc {

// The threads that could unlock it do not exist in the child. So it is for what stays usable when its holder
// stops half way: data that is only read under the lock, or is published by one store.
class ProcessMutex {
 public:
  [[nodiscard]] bool try_lock() {
    const pid_t self = getpid();
    return holder_.exchange(self, std::memory_order_acquire) != self;
  }
  void lock() {
    while (!try_lock()) holder_.wait(getpid(), std::memory_order_relaxed);
  }
  void unlock() {
    holder_.store(0, std::memory_order_release);
    holder_.notify_one();
  }

 private:
  std::atomic<pid_t> holder_ = 0;
};

}  // namespace tlc
