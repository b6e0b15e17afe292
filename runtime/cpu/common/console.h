// How a launch on the CPU stays in touch with its caller: it prints, and it can be interrupted.
#pragma once

#include <chrono>
#include <cstdio>
#include <functional>
#include <string>

namespace tlc::cpu {

class Console {
 public:
  // Prints are appended to `printed`, or without it written to standard output. `poll` may throw.
  explicit Console(std::string* printed = nullptr, std::function<void()> poll = nullptr)
      : printed_(printed), poll_(std::move(poll)) {}

  // Another console that polls alike, and prints to `printed`.
  [[nodiscard]] Console printing_to(std::string& printed) const { return Console(&printed, poll_); }

  void print(std::string_view text) const {
    if (printed_ != nullptr) {
      *printed_ += text;
      return;
    }
    // A signal may end the process at any moment.
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  }

  // For every step of a launch. Few of them look at the clock.
  void tick() {
    if (++ticks_ % kTicksPerLook == 0) poll();
  }

  void poll() {
    if (!poll_ || Clock::now() < next_poll_) return;
    polling_ = true;
    poll_();
    polling_ = false;
    next_poll_ = Clock::now() + kPollPeriod;
  }

  // Whether `poll` has thrown.
  [[nodiscard]] bool was_interrupted() const { return polling_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr unsigned kTicksPerLook = 64;
  static constexpr std::chrono::milliseconds kPollPeriod{20};

  std::string* printed_;
  std::function<void()> poll_;
  bool polling_ = false;
  unsigned ticks_ = 0;
  Clock::time_point next_poll_ = Clock::now() + kPollPeriod;
};

}  // namespace tlc::cpu
