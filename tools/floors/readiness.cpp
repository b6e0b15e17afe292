// Times how long a new process takes to have attention loaded from a warm disk cache.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "tools/floors/floors.h"

namespace tlc::floors {
namespace {

// The host has its context already, so making one is not timed.
double prepare_attention(const tl::CacheOptions& cache, bool is_warm) {
  tl::use_gpu(0);
  std::optional<tl::CompiledProgram> program;
  const double time = microseconds(
      [&] { program.emplace(tl::kernels::attention(), tl::CompileOptions{.cache = cache}).prepare(); });
  if (is_warm && program->code_sources().disk_cache != 1)
    throw tl::Error("attention did not come from the disk cache");
  return time / 1000;
}

}  // namespace

double ready_milliseconds(const tl::CacheOptions& cache, int processes) {
  void* shared = mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::bad_alloc();
  std::vector<double> times;
  // The first fills the cache.
  for (int process = 0; process <= processes; ++process) {
    const pid_t child = fork();
    if (child == 0) {
      try {
        *static_cast<double*>(shared) = prepare_attention(cache, process > 0);
        _exit(0);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "tlc-floors: error: %s\n", error.what());
        _exit(1);
      }
    }
    if (int status = 0; child == -1 || waitpid(child, &status, 0) != child || status != 0)
      throw tl::Error("attention could not be prepared");
    if (process > 0) times.push_back(*static_cast<double*>(shared));
  }
  munmap(shared, sizeof(double));
  return median(times);
}

}  // namespace tlc::floors
