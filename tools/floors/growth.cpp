// Watches host and GPU memory over many launches, and over many programs that are compiled and dropped.
#include <unistd.h>

#include <fstream>

#include "tools/floors/floors.h"

namespace tlc::floors {
namespace {

// The GPU's figure includes other processes.
Growth memory_in_use() {
  double pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident_pages;
  size_t free = 0;
  size_t total = 0;
  check(TLC_DRIVER(cuCtxSynchronize)());
  check(TLC_DRIVER(cuMemGetInfo)(&free, &total));
  return {.host = resident_pages * getpagesize() / 1024, .device = static_cast<double>(total - free) / 1024};
}

Growth growth(int steps, const std::function<void(int)>& step) {
  int done = 0;
  while (done < steps / 10) step(done++);
  const Growth before = memory_in_use();
  while (done < steps) step(done++);
  const Growth after = memory_in_use();
  return {.host = after.host - before.host, .device = after.device - before.device};
}

// A different program for each addend, with a work queue and a status word.
tl::Program add(int addend) {
  using namespace tl;
  Kernel k("add");
  const Expr n = k.dims("n");
  auto x = k.inout("x", i32, {n});
  const Expr i = k.grid(n, {.persistence = Persistence::queue});
  tl::check(i < n, "the point is in the tensor");
  x(i) = x(i) + addend;
  return k.finish();
}

}  // namespace

Growth growth_over_launches(const Attention& attention, int launches) {
  return growth(launches, [&](int turn) { attention.launch(turn); });
}

Growth growth_over_programs(const tl::CacheOptions& cache, int programs) {
  const tl::GpuTensor x(tl::i32, {256});
  return growth(programs, [&](int addend) { tl::CompiledProgram(add(addend), {.cache = cache}).run({x}); });
}

}  // namespace tlc::floors
