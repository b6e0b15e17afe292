// Loads the CUDA driver.
#include "runtime/launcher/gpu/driver.h"

#include <dlfcn.h>

#include "runtime/launcher/support/fail.h"

namespace tlc::gpu {
namespace {

constexpr int kCudaMajor = CUDA_VERSION / 1000;

std::string explain(const Driver& functions, CUresult result) {
  const char* text = nullptr;
  functions.cuGetErrorString(result, &text);
  return fmt::format("{} (CUDA error {})", text == nullptr ? "unknown error" : text,
                     static_cast<int>(result));
}

// What the driver's own words leave out.
std::string_view advice(CUresult result) {
  switch (result) {
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "; the driver must compile code of an earlier target for this GPU, and is older than NVRTC: "
             "choose the GPU's own target, or update the driver";
    // A kernel's fault surfaces in a later call, and in every call after that.
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return "; some earlier kernel has faulted, and CUDA works again only in a new process";
    default: return "";
  }
}

template <typename Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    throw_error("the NVIDIA driver is too old: it lacks {}, and tlc needs one for CUDA {}", name, kCudaMajor);
}

Driver load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw_error("no NVIDIA driver is installed (libcuda.so.1 could not be loaded)");
  decltype(&cuDriverGetVersion) get_version = nullptr;
  find(library, "cuDriverGetVersion", get_version);
  if (int version = 0; get_version(&version) == CUDA_SUCCESS && version / 1000 < kCudaMajor) {
    throw_error("the NVIDIA driver is too old: it is for CUDA {}.{}, and tlc needs one for CUDA {}",
                version / 1000, version % 1000 / 10, kCudaMajor);
  }
  Driver functions{};
#define TLC_QUOTE(name) #name
#define TLC_FIND(name) find(library, TLC_QUOTE(name), functions.name);
  TLC_DRIVER_FUNCTIONS(TLC_FIND)
  const CUresult result = functions.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) throw_error("the NVIDIA driver finds no GPU");
  if (result != CUDA_SUCCESS) throw_error("the NVIDIA driver does not start: {}", explain(functions, result));
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver kDriver = load();
  return kDriver;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  throw_error("cannot {}: {}{}", action, explain(driver(), result), advice(result));
}

Destination::Destination(CUstream stream) : stream(stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamGetCaptureInfo(stream, &capture, nullptr, &graph, nullptr, nullptr, nullptr),
        "query the stream");
  if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "use the stream");
  if (capture == CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  graph = nullptr;
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "identify the stream");
  stream_id = id;
}

}  // namespace tlc::gpu
