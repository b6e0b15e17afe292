// A stand-in CUDA driver whose GPU memory is host memory and whose kernels are a callback. It refuses what
// cuda.h says that the real one refuses, and aborts where that leaves the result undefined.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>
#include <vector>

namespace fake {

struct EncodedMap {
  int number;  // of the maps encoded before it
  void* address;
  std::vector<cuuint64_t> extents;
  std::vector<cuuint64_t> strides;
  std::vector<cuuint32_t> box;
  CUtensorMapSwizzle swizzle;
  CUtensorMapDataType type;
};
EncodedMap decode(const void* map);

struct Gpu {
  std::vector<int> capabilities = {90, 90};  // of each device
  int registers = 168;
  int resident_clusters = 66;
  bool is_older_than_nvrtc = false;
  bool is_busy = false;           // so that no event has happened yet
  CUresult fault = CUDA_SUCCESS;  // of a kernel, which later calls return
  std::function<void(const std::string& name, const CUlaunchConfig&, void**)> kernel;  // may be empty

  // What is held now.
  int allocations = 0;
  int modules = 0;
  // What has been done so far.
  int allocated = 0;
  int loaded = 0;
  int encoded = 0;
  int synchronized = 0;
  int synchronized_default_stream = 0;  // or the whole context
  std::string last_image;
};

// Only while no other thread is in the driver.
Gpu& gpu();

// Destroys the primary contexts and all that is in them, as cudaDeviceReset does. The GPUs are then as new,
// and this thread has no context.
void reset();

// For `Gpu::kernel`: does the work now, or whenever the graph that the stream is capturing is launched.
void enqueue(CUstream stream, std::function<void()> work);

}  // namespace fake

// For tests in other languages. From now on `observer`, unless it is null, is told each "launch" on a stream,
// each "synchronize" of one, and each "wait" of one for another.
extern "C" void fake_set_observer(void (*observer)(const char* what, CUstream stream, CUstream other));
