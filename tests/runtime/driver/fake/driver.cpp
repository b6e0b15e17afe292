// The stand-in driver's devices, contexts and memory.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/runtime/driver/fake/state.h"

namespace fake {
namespace {

constexpr size_t kMemoryBytes = size_t{80} << 30;

// No vector, since the driver is still called after the main thread's objects have been destroyed.
thread_local std::array<CUcontext, 16> contexts;
thread_local size_t depth = 0;

CUresult check_device(CUdevice device) {
  return device >= 0 && device < std::ssize(gpu().capabilities) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult allocate(CUdeviceptr* pointer, size_t bytes) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  ++gpu().allocations;
  ++gpu().allocated;
  *pointer = reinterpret_cast<CUdeviceptr>(
      std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0x5a, bytes));
  state().memory[*pointer] = bytes;
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr pointer) {
  if (state().memory.erase(pointer) == 0) undefined("memory is freed that is not allocated");
  --gpu().allocations;
  std::free(host(pointer));
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes) {
  FAKE_ENTER(cuStreamSynchronize(nullptr));
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

}  // namespace

// Neither is destroyed, since programs in static storage may outlive them.
Gpu& gpu() {
  static auto* const kGpu = new Gpu;
  return *kGpu;
}

State& state() {
  static auto* const kState = new State;
  return *kState;
}

// A thread keeps the handle of such a context, which is refused until the context is retained again.
static void end_contexts() {
  while (!state().memory.empty()) release(state().memory.begin()->first);
  state().modules.clear();
  state().capturing.clear();
  for (auto& [device, context] : state().contexts) context.is_destroyed = true;
  gpu().modules = 0;
}

void reset() {
  end_contexts();
  depth = 0;
  gpu() = {};
}

CUcontext current() { return depth == 0 ? nullptr : contexts.at(depth - 1); }

CUresult check_context() {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return current()->is_destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : gpu().fault;
}

void undefined(const char* what) {
  std::fprintf(stderr, "the stand-in CUDA driver: %s\n", what);
  std::abort();
}

}  // namespace fake

using namespace fake;

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "refused by the stand-in"); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}
CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::strncpy(name, "Fake", size);
  return check_device(device);
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  FAKE_ENTER(check_device(device));
  const int capability = gpu().capabilities[device];
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, capability % 10);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return give(value, 1'980'000);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return give(value, 2'619'000);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return give(value, 5120);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return give(value, 2048);
    default: return give(value, 132);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  FAKE_ENTER(check_device(device));
  CUctx_st& primary = state().contexts.try_emplace(device, CUctx_st{.is_destroyed = true}).first->second;
  if (primary.is_destroyed) primary = {device, state().next_id++};
  return give(context, &primary);
}
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  FAKE_ENTER(check_device(device));
  end_contexts();
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }
CUresult cuCtxSetCurrent(CUcontext context) {
  if (depth > 0) --depth;
  return context == nullptr ? CUDA_SUCCESS : cuCtxPushCurrent(context);
}
CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.at(depth++) = context;
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *context = current();
  --depth;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return current()->is_destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : give(device, current()->device);
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return context->is_destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : give(id, context->id);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  FAKE_ENTER(check_context());
  *free = *total = kMemoryBytes;
  for (const auto& [pointer, bytes] : state().memory) *free -= bytes;
  for (const auto& [handle, module] : state().modules) *free -= module->image.size();
  return CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  FAKE_ENTER(check_unsafe());
  return allocate(pointer, bytes);
}
CUresult cuMemFree(CUdeviceptr pointer) {
  FAKE_ENTER(check_unsafe());
  return release(pointer);
}
// A pool is only its release threshold.
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps*) {
  FAKE_ENTER(check_unsafe());
  *pool = reinterpret_cast<CUmemoryPool>(new cuuint64_t(0));
  return CUDA_SUCCESS;
}
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_INVALID_VALUE;
  *reinterpret_cast<cuuint64_t*>(pool) = *static_cast<cuuint64_t*>(value);
  return CUDA_SUCCESS;
}
// It refuses memory that the pool would give back at the next synchronisation.
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
  FAKE_ENTER(check_stream(stream));
  if (*reinterpret_cast<cuuint64_t*>(pool) < bytes) return CUDA_ERROR_INVALID_VALUE;
  return allocate(pointer, bytes);
}
// A graph keeps the memory for as long as it lives.
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
  FAKE_ENTER(check_stream(stream));
  enqueue(stream, [owner = std::shared_ptr<void>(nullptr, [pointer](void*) { release(pointer); })] {});
  return CUDA_SUCCESS;
}
CUresult cuMemHostRegister(void*, size_t, unsigned) {
  FAKE_ENTER(check_unsafe());
  return CUDA_SUCCESS;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* address, unsigned) {
  return give(pointer, reinterpret_cast<CUdeviceptr>(address));
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) { return copy(host(to), from, bytes); }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return copy(to, host(from), bytes); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  FAKE_ENTER(check_stream(stream));
  enqueue(stream, [=] { std::memset(host(to), value, bytes); });
  return CUDA_SUCCESS;
}
CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  FAKE_ENTER(check_stream(nullptr));
  std::fill_n(static_cast<unsigned short*>(host(to)), count, value);
  return CUDA_SUCCESS;
}
