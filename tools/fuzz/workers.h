// Runs examinations in child processes, so that a crash, a hang or a GPU fault costs only its own program.
#pragma once

#include <chrono>

#include "tools/fuzz/examine.h"

namespace tlc::fuzz {

struct Workers {
  int jobs = 1;
  unsigned timeout_seconds = 60;  // of one task
  // No task starts after this.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();

  // The verdicts of tasks 0, 1, ...: all `count` of them, or those that started in time. The calling
  // process must not have used the GPU, as a CUDA context does not survive a fork.
  [[nodiscard]] std::vector<Verdict> run(size_t count, const std::function<Verdict(size_t)>& task) const;
};

}  // namespace tlc::fuzz
