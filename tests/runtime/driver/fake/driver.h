// The state of a stand-in CUDA driver whose GPU memory is host memory and whose kernels are a callback.
#pragma once

#include <cuda.h>

#include <functional>
#include <vector>

namespace fake {

struct EncodedMap {
  void* address;
  std::vector<cuuint64_t> extents;
  std::vector<cuuint64_t> strides;
  std::vector<cuuint32_t> box;
  CUtensorMapSwizzle swizzle;
};

struct Gpu {
  int compute_major = 9;
  int registers = 168;
  int resident_clusters = 66;
  bool capturing = false;
  // A new number is a new context.
  unsigned long long context = 1;
  std::function<void(const CUlaunchConfig&, void**)> kernel;  // does nothing if empty

  // The first word of an encoded map is its position here.
  std::vector<EncodedMap> maps;
  int shared_bytes_allowed = 0;
  int allocations = 0;
  int modules = 0;
};

Gpu& gpu();

}  // namespace fake
