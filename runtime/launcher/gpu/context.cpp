// CUDA contexts, and plain GPU memory.
#include "runtime/launcher/gpu/context.h"

#include <tl/executable.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "runtime/launcher/support/append_list.h"
#include "runtime/launcher/support/fail.h"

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

int current_ordinal() {
  CUdevice device = 0;
  check(driver().cuCtxGetDevice(&device), "find the current GPU");
  return device;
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

Context::Context(CUcontext handle, uint64_t id)
    : Device(current_ordinal()),
      handle_(handle),
      id_(id),
      multiprocessors_(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)) {
  report_at_exit();
}

void Context::raise_failed_check(std::string_view program, std::optional<CUstream> stream) const {
  for (Context& context : contexts())
    if (context.ordinal() == ordinal() && context.checks_.has_news()) context.checks_.raise(program, stream);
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
