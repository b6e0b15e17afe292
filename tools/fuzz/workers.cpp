// Runs examinations in child processes, which take tasks from a counter in shared memory.
#include "tools/fuzz/workers.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <system_error>

namespace tlc::fuzz {
namespace {

struct Slot {
  pid_t running;  // the process that has started the task and not finished it
  Verdict::Kind kind;
  Techniques techniques;
  Tightness tightness;
  std::array<char, 2040> message;

  void set(const Verdict& verdict) {
    kind = verdict.kind;
    techniques = verdict.techniques;
    tightness = verdict.tightness;
    verdict.message.copy(message.data(), message.size() - 1);
    running = 0;
  }
};

// Zeroed memory that children share.
template <class T>
std::shared_ptr<T> share(size_t count) {
  const size_t bytes = std::max<size_t>(count, 1) * sizeof(T);
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {static_cast<T*>(memory), [bytes](T* pointer) { munmap(pointer, bytes); }};
}

std::string describe_death(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("the process exited with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) return "no answer within the timeout";
  return fmt::format("the process crashed: {}", strsignal(WTERMSIG(status)));
}

}  // namespace

std::vector<Verdict> Workers::run(size_t count, const std::function<Verdict(size_t)>& task) const {
  const std::shared_ptr<std::atomic<size_t>> next = share<std::atomic<size_t>>(1);
  const std::shared_ptr<Slot> memory = share<Slot>(count);
  const std::span slots(memory.get(), count);
  const auto has_work = [&] { return *next < count && std::chrono::steady_clock::now() < deadline; };

  // A worker ends at its first failure, after which the GPU's context may be unusable.
  const auto work = [&]() noexcept {
    while (has_work()) {
      const size_t index = (*next)++;
      if (index >= count) break;
      slots[index].running = getpid();
      alarm(timeout_seconds);
      slots[index].set(task(index));
      if (slots[index].kind == Verdict::Kind::kFailed) break;
    }
    _exit(0);
  };

  for (int running = 0; running > 0 || has_work(); --running) {
    for (; running < jobs && (running == 0 || has_work()); ++running) {
      const pid_t child = fork();
      if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
      if (child == 0) work();
    }
    int status = 0;
    const pid_t ended = wait(&status);
    for (Slot& slot : slots.first(std::min(next->load(), count)))
      if (slot.running == ended) slot.set({Verdict::Kind::kFailed, describe_death(status)});
  }

  std::vector<Verdict> verdicts;
  for (const Slot& slot : slots.first(std::min(next->load(), count)))
    verdicts.push_back({slot.kind, slot.message.data(), slot.techniques, slot.tightness});
  return verdicts;
}

}  // namespace tlc::fuzz
