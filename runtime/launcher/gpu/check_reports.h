// The status words of a context's kernels, in which failed checks leave their codes, and the errors that
// become of them. The words lie side by side in host memory, so that any call can afford to look at all.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "compiler/plan/plan.h"
#include "runtime/launcher/gpu/driver.h"

namespace tlc::gpu {

class CheckReports {
 public:
  // The plan must last until it is removed. Its failures are still reported after that.
  void add(const plan::Plan& plan);
  void remove(const plan::Plan& plan);
  // For a launch of one of its kernels.
  CUdeviceptr status_word(const plan::Kernel& kernel, const Destination& destination);

  [[nodiscard]] bool is_in_use() const { return end_.load(std::memory_order_acquire) > 0; }
  // False if `raise` would not throw. It takes no lock.
  [[nodiscard]] bool has_news() const;
  // Throws for a failure that no call has raised. A program's own stream must learn of its failure too, so
  // one that a call on another stream has raised is thrown there again.
  void raise(std::string_view program, std::optional<CUstream> stream);
  std::vector<std::string> take_unraised();

 private:
  static constexpr size_t kWords = 16384;
  // While fewer are taken, a kernel gets a word for each stream. Graphs and further streams share one.
  static constexpr size_t kWordsForStreams = 1024;
  struct alignas(4096) Words : std::array<uint32_t, kWords> {};

  struct Key {
    const plan::Kernel* kernel;
    std::optional<uint64_t> stream_id;

    auto operator<=>(const Key&) const = default;
  };
  struct Word {
    size_t index;
    const plan::Plan* plan;
  };
  struct Failure {
    std::string message;
    const plan::Plan* plan;  // null once it has been removed
    std::optional<uint64_t> stream_id;
    bool is_raised = false;
  };

  size_t take_word();
  void collect();

  std::mutex mutex_;
  // Not the driver's own host memory, which would end with the context.
  std::unique_ptr<Words> memory_;
  CUdeviceptr on_gpu_ = 0;
  std::atomic<size_t> end_ = 0;  // of the words that are taken
  std::set<size_t> free_;        // below that
  std::map<Key, Word> words_;
  std::vector<Failure> failures_;
  std::atomic<bool> has_failures_ = false;
};

}  // namespace tlc::gpu
