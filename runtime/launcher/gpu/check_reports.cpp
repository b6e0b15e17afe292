#include "runtime/launcher/gpu/check_reports.h"

#include <algorithm>
#include <utility>

#include "runtime/launcher/binding/binding.h"
#include "runtime/launcher/support/fail.h"

namespace tlc::gpu {

size_t CheckReports::take_word() {
  if (!free_.empty()) return free_.extract(free_.begin()).value();
  if (end_ == kWords) throw_error("a context can hold at most {} kernels that have checks", kWords);
  if (!memory_) {
    auto memory = std::make_unique<Words>();
    check(driver().cuMemHostRegister(memory->data(), sizeof(Words), CU_MEMHOSTREGISTER_DEVICEMAP),
          "pin the status words");
    check(driver().cuMemHostGetDevicePointer(&on_gpu_, memory->data(), 0), "map the status words");
    memory_ = std::move(memory);
  }
  return end_++;
}

void CheckReports::add(const plan::Plan& plan) {
  const std::scoped_lock lock(mutex_);
  for (const plan::Kernel& kernel : plan.kernels)
    if (!kernel.checks.empty()) words_.emplace(Key{&kernel}, Word{take_word(), &plan});
}

void CheckReports::remove(const plan::Plan& plan) {
  const std::scoped_lock lock(mutex_);
  collect();
  std::erase_if(failures_,
                [&](const Failure& failure) { return failure.plan == &plan && failure.is_raised; });
  has_failures_ = !failures_.empty();
  for (Failure& failure : failures_)
    if (failure.plan == &plan) failure.plan = nullptr;
  std::erase_if(words_, [&](const auto& entry) {
    if (entry.second.plan == &plan) free_.insert(entry.second.index);
    return entry.second.plan == &plan;
  });
  while (free_.erase(end_ - 1) != 0) --end_;
}

CUdeviceptr CheckReports::status_word(const plan::Kernel& kernel, const Destination& destination) {
  const std::scoped_lock lock(mutex_);
  auto found = words_.find({&kernel, destination.stream_id});
  if (found == words_.end()) {
    found = words_.find({&kernel});
    if (words_.size() < kWordsForStreams)
      found =
          words_.emplace(Key{&kernel, destination.stream_id}, Word{take_word(), found->second.plan}).first;
  }
  return on_gpu_ + (found->second.index * sizeof(uint32_t));
}

bool CheckReports::has_news() const {
  uint32_t codes = 0;
  for (size_t index = 0, end = end_.load(std::memory_order_acquire); index < end; ++index)
    codes |= std::atomic_ref((*memory_)[index]).load(std::memory_order_acquire);
  // A thread that collects a code sets this before it clears the word.
  return codes != 0 || has_failures_;
}

void CheckReports::collect() {
  for (const auto& [key, word] : words_) {
    const std::atomic_ref code((*memory_)[word.index]);
    // Clearing a word that reads 0 could wipe out a code that the GPU is storing.
    if (code.load() == 0) continue;
    has_failures_ = true;
    Failure failure{check_message(*key.kernel, code.exchange(0)), word.plan, key.stream_id};
    // Further blocks of a launch may fail in the same way.
    std::erase_if(failures_, [&](const Failure& other) {
      return other.message == failure.message && other.stream_id == failure.stream_id;
    });
    failures_.push_back(std::move(failure));
  }
}

void CheckReports::raise(std::string_view program, std::optional<CUstream> stream) {
  const std::optional<uint64_t> caller = stream ? Destination(*stream).stream_id : std::nullopt;
  const std::scoped_lock lock(mutex_);
  collect();
  auto failure = std::ranges::find_if(failures_, [&](const Failure& found) {
    return found.plan != nullptr && found.plan->signature.name == program && found.stream_id == caller;
  });
  if (failure == failures_.end()) failure = std::ranges::find(failures_, false, &Failure::is_raised);
  if (failure == failures_.end()) return;
  const std::string message = failure->message;
  failure->is_raised = true;
  if (failure->plan == nullptr || !failure->stream_id || failure->stream_id == caller)
    failures_.erase(failure);
  has_failures_ = !failures_.empty();
  throw tl::Error(message);
}

std::vector<std::string> CheckReports::take_unraised() {
  const std::scoped_lock lock(mutex_);
  collect();
  std::vector<std::string> messages;
  for (const Failure& failure : std::exchange(failures_, {}))
    if (!failure.is_raised) messages.push_back(failure.message);
  has_failures_ = false;
  return messages;
}

}  // namespace tlc::gpu
