// The CUDA driver, loaded at first use so that everything else works without one.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string_view>

// cuda.h renames some of these to their current versions, for members and for lookup alike.
// clang-format off
#define TLC_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetName) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetDevice) X(cuCtxGetId) \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize) X(cuMemAlloc) X(cuMemFree) \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) \
  X(cuMemHostRegister) X(cuMemHostGetDevicePointer) \
  X(cuMemcpyHtoD) X(cuMemcpyDtoH) X(cuMemsetD8Async) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuFuncSetAttribute) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuOccupancyMaxActiveClusters) \
  X(cuTensorMapEncodeTiled) X(cuLaunchKernelEx) X(cuStreamGetId) X(cuStreamGetCaptureInfo) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamWaitEvent) X(cuThreadExchangeStreamCaptureMode) \
  X(cuStreamSynchronize) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime) \
  X(cuEventQuery) X(cuCtxRecordEvent) X(cuUserObjectCreate) X(cuGraphRetainUserObject) X(cuStreamGetCtx)
// clang-format on

namespace tlc::gpu {

struct Driver {
#define TLC_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  TLC_DRIVER_FUNCTIONS(TLC_DECLARE)
#undef TLC_DECLARE
};

// Initialised. Throws tl::Error if there is no driver or no GPU.
const Driver& driver();

// Throws "cannot <action>: <the driver's words>" for a result other than success.
void check(CUresult result, std::string_view action);

// While one lives, the thread may allocate, load and free though it or another thread is capturing a graph.
class OutsideCaptures {
 public:
  OutsideCaptures() { exchange_(&mode_); }
  OutsideCaptures(const OutsideCaptures&) = delete;
  OutsideCaptures& operator=(const OutsideCaptures&) = delete;
  ~OutsideCaptures() { exchange_(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_ = driver().cuThreadExchangeStreamCaptureMode;
};

// What a launch on a stream joins: a graph that the stream is capturing, or else the stream's own work.
struct Destination {
  explicit Destination(CUstream stream);

  CUstream stream;
  CUgraph graph = nullptr;
  std::optional<uint64_t> stream_id;  // if there is no graph
};

inline CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
inline void* address_of(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tlc::gpu
