// CUDA contexts, their counter pools, and plain GPU memory.
#include "runtime/gpu/context.h"

#include <tl/executable.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "compiler/plan/plan.h"
#include "runtime/append_list.h"
#include "runtime/fail.h"

namespace tlc::gpu {
namespace {

constexpr int64_t kCounterBytes = plan::kMaxCounters * sizeof(uint32_t);
constexpr int64_t kCounterPoolBytes = 65536 * kCounterBytes;

CUcontext open_primary_context(int ordinal) {
  const Driver& cuda = driver();
  CUdevice device = 0;
  CUcontext handle = nullptr;
  check(cuda.cuDeviceGet(&device, ordinal), fmt::format("find GPU {}", ordinal));
  check(cuda.cuDevicePrimaryCtxRetain(&handle, device), "open the GPU");
  check(cuda.cuCtxSetCurrent(handle), "open the GPU");
  return handle;
}

// On a stream of its own: the default one would wait for the application's work, and break its captures.
void zero_apart(CUdeviceptr memory, int64_t bytes) {
  const Driver& cuda = driver();
  CUstream stream = nullptr;
  check(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  const std::unique_ptr<CUstream_st, decltype(cuda.cuStreamDestroy)> owner(stream, cuda.cuStreamDestroy);
  check(cuda.cuMemsetD8Async(memory, 0, bytes, stream), "fill GPU memory");
  check(cuda.cuStreamSynchronize(stream), "fill GPU memory");
}

}  // namespace

Context& Context::current(int ordinal) {
  const Driver& cuda = driver();
  CUcontext handle = nullptr;
  check(cuda.cuCtxGetCurrent(&handle), "find the current CUDA context");
  if (handle == nullptr) handle = open_primary_context(ordinal);
  // A destroyed context's handle can come back; its identifier cannot.
  unsigned long long id = 0;
  check(cuda.cuCtxGetId(handle, &id), "identify the current CUDA context");

  // Never destroyed, so that tensors and programs in static storage may outlive it.
  static auto* const kContexts = new AppendList<Context>;
  return kContexts->find_or_add([&](const Context& context) { return context.id_ == id; },
                                [&] { return Context(handle, id); });
}

void Context::make_current() const { check(driver().cuCtxSetCurrent(handle_), "use the CUDA context"); }

bool Context::is_current() const {
  CUcontext handle = nullptr;
  unsigned long long id = 0;
  return driver().cuCtxGetCurrent(&handle) == CUDA_SUCCESS && handle != nullptr &&
         driver().cuCtxGetId(handle, &id) == CUDA_SUCCESS && id == id_;
}

Context::Context(CUcontext handle, uint64_t id) : handle_(handle), id_(id) {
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

std::optional<int> Context::fitness(std::string_view architecture) const {
  if (!architecture.starts_with("sm_")) return std::nullopt;
  int capability = 0;
  std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), capability);
  // A cubin also runs on later GPUs of its generation, unless it uses the features of one alone.
  const bool runs = architecture.ends_with('a')
                        ? capability == compute_capability_
                        : capability / 10 == compute_capability_ / 10 && capability <= compute_capability_;
  return runs ? std::optional(capability) : std::nullopt;
}

std::string_view Context::architecture_among(std::span<const std::string_view> architectures,
                                             std::string_view owner) const {
  const auto best =
      std::ranges::max_element(architectures, {}, [&](std::string_view name) { return fitness(name); });
  if (best == architectures.end() || !fitness(*best)) {
    throw_error("the GPU ({}) is sm_{}, and {} for {}", name(), compute_capability_, owner,
                fmt::join(architectures, ", "));
  }
  return *best;
}

const Target& Context::target() const {
  std::vector<std::string_view> names;
  for (const Target& target : targets()) names.push_back(target.name);
  return *find_target(architecture_among(names, "tlc compiles"));
}

Context::Lane Context::lane(CUstream stream, bool with_counters) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), "query the stream");
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    // A graph may be replayed on any stream, so a captured launch keeps its own counters.
    const std::scoped_lock lock(mutex_);
    return {.counters = with_counters ? fresh_counters() : 0};
  }
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "identify the stream");
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = lanes_.try_emplace(id);
  Lane& lane = entry->second;
  if (is_new && lanes_.size() < kStatusSlots) lane.status_slot = static_cast<int>(lanes_.size());
  if (with_counters && lane.counters == 0) lane.counters = fresh_counters();
  return lane;
}

void Context::reserve_counters() {
  const std::scoped_lock lock(mutex_);
  refill_counters();
}

void Context::refill_counters() {
  if (next_counters_ != end_of_counters_) return;
  const OutsideCaptures outside;
  CUdeviceptr pool = 0;
  check(driver().cuMemAlloc(&pool, kCounterPoolBytes), "allocate work-queue counters");
  zero_apart(pool, kCounterPoolBytes);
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

void tl::use_gpu(int ordinal) { tlc::gpu::open_primary_context(ordinal); }
