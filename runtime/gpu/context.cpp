// CUDA contexts, and plain GPU memory.
#include "runtime/gpu/context.h"

#include <tl/executable.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

#include "runtime/append_list.h"
#include "runtime/fail.h"

namespace tlc::gpu {
namespace {

// Never destroyed, so that tensors and programs in static storage may outlive it.
AppendList<Context>& contexts() {
  static auto* const kContexts = new AppendList<Context>;
  return *kContexts;
}

// A forked child has its parent's contexts in name only.
void report_at_exit() {
  static const pid_t kProcess = getpid();
  static const int kRegistered [[maybe_unused]] = std::atexit([] {
    if (getpid() != kProcess) return;
    for (Context& context : contexts()) context.report_failed_checks();
  });
}

CUcontext open_primary_context(int ordinal) {
  const Driver& cuda = driver();
  CUdevice device = 0;
  CUcontext handle = nullptr;
  check(cuda.cuDeviceGet(&device, ordinal), fmt::format("find GPU {}", ordinal));
  check(cuda.cuDevicePrimaryCtxRetain(&handle, device), "open the GPU");
  check(cuda.cuCtxSetCurrent(handle), "open the GPU");
  return handle;
}

}  // namespace

Context& Context::current(int ordinal) {
  const Driver& cuda = driver();
  CUcontext handle = nullptr;
  check(cuda.cuCtxGetCurrent(&handle), "find the current CUDA context");
  if (handle == nullptr) handle = open_primary_context(ordinal);
  // A destroyed context's handle can come back; its identifier cannot.
  unsigned long long id = 0;
  CUresult identified = cuda.cuCtxGetId(handle, &id);
  if (identified == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    const Context* ended = contexts().find([&](const Context& context) { return context.handle_ == handle; });
    handle = open_primary_context(ended != nullptr ? ended->ordinal() : ordinal);
    identified = cuda.cuCtxGetId(handle, &id);
  }
  check(identified, "identify the current CUDA context");
  return contexts().find_or_add([&](const Context& context) { return context.id_ == id; },
                                [&] { return Context(handle, id); });
}

bool Context::is_alive() const {
  unsigned long long id = 0;
  return driver().cuCtxGetId(handle_, &id) == CUDA_SUCCESS && id == id_;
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
  report_at_exit();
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

void Context::raise_failed_check(std::string_view program, std::optional<CUstream> stream) const {
  for (Context& context : contexts())
    if (context.device_ == device_ && context.checks_.has_news()) context.checks_.raise(program, stream);
}

void Context::report_failed_checks() {
  using namespace std::chrono_literals;
  if (!checks_.is_in_use() && !checks_.has_news()) return;
  // Not cuCtxSynchronize: another library's kernel may never end, and the process must.
  clean_up([&] {
    CUevent idle = nullptr;
    if (driver().cuEventCreate(&idle, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return;
    driver().cuCtxRecordEvent(handle_, idle);
    const auto deadline = std::chrono::steady_clock::now() + 5s;
    while (driver().cuEventQuery(idle) == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(1ms);
    driver().cuEventDestroy(idle);
  });
  for (const std::string& message : checks_.take_unraised()) fmt::print(stderr, "{}\n", message);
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
