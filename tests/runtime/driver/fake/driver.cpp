// The functions of the stand-in CUDA driver.
#include "tests/runtime/driver/fake/driver.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

fake::Gpu& fake::gpu() {
  static Gpu state;
  return state;
}

namespace {

using fake::gpu;

template <typename Value>
CUresult give(Value* destination, std::type_identity_t<Value> value) {
  *destination = value;
  return CUDA_SUCCESS;
}

template <typename Handle>
CUresult give_handle(Handle* destination) {
  return give(destination, reinterpret_cast<Handle>(&gpu()));
}

void* host(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

CUresult done(void*) { return CUDA_SUCCESS; }

// Keeps the counter pools, which are never freed, reachable for the leak checker.
std::vector<void*>& live() {
  static auto* const kLive = new std::vector<void*>;
  return *kLive;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "invalid argument"); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return done(std::strncpy(name, "Fake", size)); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, gpu().compute_major);
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0 : 132);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give_handle(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, nullptr); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
CUresult cuCtxGetId(CUcontext, unsigned long long* id) { return give(id, gpu().context); }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  ++gpu().allocations;
  live().push_back(std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0x5a, bytes));
  return give(pointer, reinterpret_cast<CUdeviceptr>(live().back()));
}
CUresult cuMemFree(CUdeviceptr pointer) {
  gpu().allocations -= static_cast<int>(std::erase(live(), host(pointer)));
  std::free(host(pointer));
  return CUDA_SUCCESS;
}
CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t bytes, CUstream) { return cuMemAlloc(pointer, bytes); }
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream) { return cuMemFree(pointer); }
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  CUdeviceptr pointer = 0;
  cuMemAlloc(&pointer, bytes);
  return give(address, host(pointer));
}
CUresult cuMemFreeHost(void* address) { return cuMemFree(reinterpret_cast<CUdeviceptr>(address)); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* address, unsigned) {
  return give(pointer, reinterpret_cast<CUdeviceptr>(address));
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return done(std::memcpy(host(to), from, bytes));
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return done(std::memcpy(to, host(from), bytes));
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
  return done(std::memset(host(to), value, bytes));
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  ++gpu().modules;
  return give_handle(module);
}
CUresult cuModuleUnload(CUmodule) { return give(&gpu().modules, gpu().modules - 1); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return give_handle(function); }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) {
  return give(value, gpu().registers);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int value) {
  return give(&gpu().shared_bytes_allowed, value);
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 1);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig*) {
  return give(clusters, gpu().resident_clusters);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || reinterpret_cast<uintptr_t>(address) % 16 != 0 ||
      std::any_of(strides, strides + rank - 1, [](cuuint64_t stride) { return stride % 16 != 0; }))
    return CUDA_ERROR_INVALID_VALUE;
  gpu().maps.push_back(
      {address, {extents, extents + rank}, {strides, strides + rank - 1}, {box, box + rank}, swizzle});
  return give(&map->opaque[0], gpu().maps.size() - 1);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void** parameters, void**) {
  if (gpu().kernel) gpu().kernel(*config, parameters);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return give(id, reinterpret_cast<uintptr_t>(stream));
}
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, gpu().capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned) { return give_handle(event); }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 1); }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
