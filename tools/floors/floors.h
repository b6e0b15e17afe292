// The measurements of tlc-floors, each of what the runtime costs a host application.
#pragma once

#include <cuda.h>
#include <tl/kernels.h>

#include <algorithm>
#include <chrono>

// A function of the driver, which libtlc has opened. cuda.h renames some, hence the two steps.
#define TLC_QUOTE(name) #name
#define TLC_DRIVER(name) reinterpret_cast<decltype(&(name))>(::tlc::floors::driver_function(TLC_QUOTE(name)))

namespace tlc::floors {

void* driver_function(const char* name);
void check(CUresult result);

template <typename Work>
double microseconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The default attention, on so little data that the host's work is what counts.
class Attention {
 public:
  explicit Attention(const tl::CacheOptions& cache);

  // Makes its views anew, as a server would. Each `turn` has other addresses and sizes than the one before.
  void launch(int turn) const;
  void finish() const { program_.synchronize(stream_.get()); }

  [[nodiscard]] const tl::CompiledProgram& program() const { return program_; }
  [[nodiscard]] CUstream stream() const { return stream_.get(); }

 private:
  tl::CompiledProgram program_;
  std::array<tl::GpuTensor, 5> memory_;
  std::shared_ptr<CUstream_st> stream_;
};

// In microseconds of the host's time a launch.
struct LaunchCosts {
  double bare;
  double repeating;
  double changing;
};
LaunchCosts time_launches(const Attention& attention, int rounds);

// From building the program to its being loaded, in new processes. This one must not have used CUDA yet.
double ready_milliseconds(const tl::CacheOptions& cache, int processes);

// How many have come from the compiler or a cache.
int64_t variants_of(const tl::CompiledProgram& program);
// Those of attention with a bias, after its first launch.
int64_t variants_for_new_biases(const tl::CacheOptions& cache);

// In KiB, from the end of the first tenth of the work to the end of the whole.
struct Growth {
  double host;
  double device;
};
Growth growth_over_launches(const Attention& attention, int launches);
Growth growth_over_programs(const tl::CacheOptions& cache, int programs);

}  // namespace tlc::floors
