// The stand-in driver's modules, tensor maps and launches.
#include <elf.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/runtime/driver/fake/state.h"

using namespace fake;

namespace {

constexpr int kMaxSharedBytes = 227 << 10;
constexpr cuuint32_t kMaxRank = 5;

// What an opaque tensor map holds here.
struct Map {
  int number;
  cuuint32_t rank;
  void* address;
  std::array<cuuint64_t, kMaxRank> extents;
  std::array<cuuint64_t, kMaxRank - 1> strides;
  std::array<cuuint32_t, kMaxRank> box;
  CUtensorMapSwizzle swizzle;
  CUtensorMapDataType type;
};
static_assert(sizeof(Map) <= sizeof(CUtensorMap));

int element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 8;
    default: return 4;
  }
}

// A cubin ends with its tables of sections and segments, and PTX with a null.
std::string_view image_at(const void* data) {
  const auto* text = static_cast<const char*>(data);
  if (std::strncmp(text, ELFMAG, SELFMAG) != 0) return text;
  Elf64_Ehdr header;
  std::memcpy(&header, data, sizeof header);
  return {text, std::max(header.e_shoff + (header.e_shnum * header.e_shentsize),
                         header.e_phoff + (header.e_phnum * header.e_phentsize))};
}

CUresult check_launch(const CUlaunchConfig& config, CUfunction function) {
  if (const CUresult result = check_stream(config.hStream); result != CUDA_SUCCESS) return result;
  if (function->context != current()->id) return CUDA_ERROR_INVALID_HANDLE;
  if (config.gridDimX == 0 || config.gridDimX > INT32_MAX || config.gridDimY - 1 >= 65535 ||
      config.gridDimZ - 1 >= 65535 || (config.blockDimX * config.blockDimY * config.blockDimZ) - 1 >= 1024 ||
      config.sharedMemBytes > static_cast<unsigned>(function->shared_bytes))
    return CUDA_ERROR_INVALID_VALUE;
  for (unsigned index = 0; index < config.numAttrs; ++index) {
    if (config.attrs[index].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    const unsigned cluster = config.attrs[index].value.clusterDim.x;
    if (config.gridDimX % cluster != 0 || cluster > (function->large_clusters ? 16 : 8))
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  return CUDA_SUCCESS;
}

}  // namespace

EncodedMap fake::decode(const void* map) {
  Map held;
  std::memcpy(&held, map, sizeof held);
  return {held.number,
          held.address,
          {held.extents.begin(), held.extents.begin() + held.rank},
          {held.strides.begin(), held.strides.begin() + held.rank - 1},
          {held.box.begin(), held.box.begin() + held.rank},
          held.swizzle,
          held.type};
}

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
  FAKE_ENTER(check_unsafe());
  const std::string_view image = image_at(data);
  if (!image.starts_with(ELFMAG) && image.find(".entry") == std::string_view::npos)
    return CUDA_ERROR_INVALID_IMAGE;
  if (!image.starts_with(ELFMAG) && gpu().is_older_than_nvrtc) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  ++gpu().modules;
  ++gpu().loaded;
  gpu().last_image = image;
  *module = new CUmod_st{.context = current()->id, .image = std::string(image)};
  state().modules[*module].reset(*module);
  return CUDA_SUCCESS;
}
CUresult cuModuleUnload(CUmodule module) {
  FAKE_ENTER(check_unsafe());
  if (!state().modules.contains(module)) undefined("a module is unloaded that is not loaded");
  if (module->context != current()->id) return CUDA_ERROR_INVALID_CONTEXT;
  state().modules.erase(module);
  --gpu().modules;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  FAKE_ENTER(check_unsafe());
  if (module->image.find(name) == std::string::npos) return CUDA_ERROR_NOT_FOUND;
  return give(function, &module->functions.emplace_back(CUfunc_st{module->context, name}));
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) {
  return give(value, gpu().registers);
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
    return give(&function->large_clusters, value != 0);
  return value < 0 || value > kMaxSharedBytes ? CUDA_ERROR_INVALID_VALUE
                                              : give(&function->shared_bytes, value);
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 1);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig*) {
  return give(clusters, gpu().resident_clusters);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  FAKE_ENTER(check_context());
  const cuuint32_t line = box[0] * element_bytes(type);
  bool valid = reinterpret_cast<uintptr_t>(map) % 64 == 0 && reinterpret_cast<uintptr_t>(address) % 16 == 0 &&
               rank >= 1 && rank <= kMaxRank && line % 16 == 0 &&
               (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || line <= 16U << swizzle);
  Map held{.rank = rank, .address = address, .swizzle = swizzle, .type = type};
  for (cuuint32_t axis = 0; valid && axis < rank; ++axis) {
    held.extents[axis] = extents[axis];
    held.box[axis] = box[axis];
    valid = extents[axis] - 1 < uint64_t{1} << 32 && box[axis] - 1 < 256 && steps[axis] - 1 < 8;
    if (axis + 1 == rank) continue;
    held.strides[axis] = strides[axis];
    valid = valid && strides[axis] % 16 == 0 && strides[axis] < uint64_t{1} << 40;
  }
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  held.number = gpu().encoded++;
  std::memcpy(map, &held, sizeof held);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  {
    FAKE_ENTER(check_launch(*config, function));
    observe("launch", config->hStream);
    if (config->hStream != nullptr && config->hStream->capture != nullptr) {
      config->hStream->capture->nodes.push_back(
          {{function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
            config->blockDimY, config->blockDimZ, config->sharedMemBytes}});
    }
  }
  if (gpu().kernel) gpu().kernel(function->name, *config, parameters);
  return CUDA_SUCCESS;
}
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  const CUlaunchConfig config{grid_x,  grid_y,       grid_z, block_x, block_y,
                              block_z, shared_bytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}
