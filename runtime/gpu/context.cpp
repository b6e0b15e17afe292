// CUDA contexts, their counter pools, and plain GPU memory.
#include "runtime/gpu/context.h"

#include <tl/runtime.h>

#include <utility>

#include "runtime/fail.h"

namespace tlc::gpu {
namespace {

constexpr int64_t kCounterBytes = kCountersPerLaunch * sizeof(uint32_t);
constexpr int64_t kCounterPoolBytes = 4096 * kCounterBytes;

}  // namespace

Context& Context::current(int ordinal) {
  const Driver& cuda = driver();
  CUcontext handle = nullptr;
  check(cuda.cuCtxGetCurrent(&handle), "find the current CUDA context");
  if (handle == nullptr) {
    CUdevice device = 0;
    check(cuda.cuDeviceGet(&device, ordinal), "find the GPU");
    check(cuda.cuDevicePrimaryCtxRetain(&handle, device), "open the GPU");
    check(cuda.cuCtxSetCurrent(handle), "open the GPU");
  }
  // A destroyed context's handle can come back; its identifier cannot.
  unsigned long long id = 0;
  check(cuda.cuCtxGetId(handle, &id), "identify the current CUDA context");

  // Never destroyed, so that tensors and programs in static storage may outlive it.
  static auto* const kContexts = new std::pair<std::mutex, std::unordered_map<uint64_t, Context>>;
  const std::scoped_lock lock(kContexts->first);
  return kContexts->second.try_emplace(id, handle).first->second;
}

Context::Context(CUcontext handle) : handle_(handle) {
  check(driver().cuCtxGetDevice(&device_), "find the current GPU");
  multiprocessors_ = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  compute_capability_ = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

int Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device_), "query the GPU");
  return value;
}

std::string Context::name() const {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device_), "query the GPU");
  return name.data();
}

const Target& Context::target() const {
  for (const Target& target : targets())
    if (target.compute_capability == compute_capability_) return target;
  throw_error("the GPU ({}) is sm_{}, and tlc compiles for {}", name(), compute_capability_,
              fmt::join(tl::architectures(), ", "));
}

CUdeviceptr Context::counters(CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), "query the stream");
  const std::scoped_lock lock(mutex_);
  // A graph may be replayed on any stream, so a captured launch keeps its own.
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return fresh_counters();
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "identify the stream");
  CUdeviceptr& counters = stream_counters_[id];
  if (counters == 0) counters = fresh_counters();
  return counters;
}

void Context::reserve_counters() {
  const std::scoped_lock lock(mutex_);
  refill_counters();
}

void Context::refill_counters() {
  if (next_counters_ != end_of_counters_) return;
  CUdeviceptr pool = 0;
  check(driver().cuMemAlloc(&pool, kCounterPoolBytes), "allocate work-queue counters");
  set_bytes(address_of(pool), 0, kCounterPoolBytes);
  next_counters_ = pool;
  end_of_counters_ = pool + kCounterPoolBytes;
}

CUdeviceptr Context::fresh_counters() {
  refill_counters();
  return std::exchange(next_counters_, next_counters_ + kCounterBytes);
}

std::shared_ptr<void> allocate(int64_t bytes) {
  const Context& context = Context::current();
  CUdeviceptr pointer = 0;
  check(driver().cuMemAlloc(&pointer, std::max<int64_t>(bytes, 1)),
        fmt::format("allocate {} bytes on the GPU", bytes));
  return {address_of(pointer),
          [&context, pointer](void*) { context.clean_up([&] { driver().cuMemFree(pointer); }); }};
}

void set_bytes(void* destination, uint8_t value, int64_t bytes) {
  if (bytes == 0) return;
  check(driver().cuMemsetD8Async(device_pointer(destination), value, bytes, nullptr), "fill GPU memory");
  check(driver().cuStreamSynchronize(nullptr), "fill GPU memory");
}

void upload(void* destination, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  check(driver().cuMemcpyHtoD(device_pointer(destination), source, bytes), "copy to the GPU");
  // A copy from pageable memory returns before it has landed.
  check(driver().cuStreamSynchronize(nullptr), "copy to the GPU");
}

void download(void* destination, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  Context::current();
  check(driver().cuCtxSynchronize(), "finish the GPU's work");
  check(driver().cuMemcpyDtoH(destination, device_pointer(source), bytes), "copy from the GPU");
}

}  // namespace tlc::gpu

std::optional<std::string> tl::gpu_problem() {
  try {
    std::ignore = tlc::gpu::Context::current().target();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string tl::gpu_name() { return tlc::gpu::Context::current().name(); }

std::vector<std::string> tl::architectures() {
  std::vector<std::string> names;
  for (const tlc::Target& target : tlc::targets()) names.emplace_back(target.name);
  return names;
}
