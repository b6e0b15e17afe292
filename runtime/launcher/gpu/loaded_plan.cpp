// Loads a cubin, and launches its kernels as the plan says.
#include "runtime/launcher/gpu/loaded_plan.h"

#include <algorithm>

#include "runtime/launcher/gpu/range.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc::gpu {
namespace {

using Kind = plan::Argument::Kind;

constexpr int kMaxPortableCluster = 8;

CUtensorMapSwizzle swizzle_mode(int span) {
  switch (span) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

// Unless TMA adds, it only moves bits, and the size is all that matters.
CUtensorMapDataType map_type(std::string_view added, int element_bytes) {
  if (added == "f32") return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (added == "f16") return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (added == "bf16") return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  switch (element_bytes) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUresult encode(CUtensorMap& map, const plan::Argument& argument, const tl::TensorView& tensor) {
  const int element_bytes = tl::dtype_bytes(tensor.dtype());
  std::array<cuuint64_t, tl::TensorView::kMaxRank> extents{};
  std::array<cuuint64_t, tl::TensorView::kMaxRank> strides{};
  std::array<cuuint32_t, tl::TensorView::kMaxRank> box{};
  std::array<cuuint32_t, tl::TensorView::kMaxRank> steps{};
  for (size_t axis = 0; axis < argument.dims.size(); ++axis) {
    const int64_t dim = argument.dims[axis];
    extents[axis] = tensor.shape()[dim];
    // The stride of a single index is never used and may be anything, but the driver checks it.
    strides[axis] = extents[axis] == 1 ? kVectorBytes : tensor.strides()[dim] * element_bytes;
    box[axis] = argument.box[axis];
    steps[axis] = 1;
  }
  // The driver takes no stride for the contiguous dimension.
  return driver().cuTensorMapEncodeTiled(
      &map, map_type(argument.type, element_bytes), argument.dims.size(), tensor.data(), extents.data(),
      &strides[1], box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(argument.swizzle),
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// `cluster` is filled in and must outlive the result.
CUlaunchConfig configuration(const plan::Kernel& kernel, int64_t blocks, CUstream stream,
                             CUlaunchAttribute& cluster) {
  cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  cluster.value.clusterDim = {.x = static_cast<unsigned>(kernel.cluster), .y = 1, .z = 1};
  return {.gridDimX = static_cast<unsigned>(blocks),
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(kernel.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(kernel.shared_bytes),
          .hStream = stream,
          .attrs = &cluster,
          .numAttrs = kernel.cluster > 1 ? 1U : 0U};
}

}  // namespace

LoadedPlan::LoadedPlan(Context& context, SharedBinary binary)
    : context_(context), binary_(std::move(binary)), plan_(binary_->plan) {
  const plan::Plan& plan = plan_;
  const Driver& cuda = driver();
  const OutsideCaptures outside;
  CUmodule module = nullptr;
  // The driver compiles the PTX of an earlier generation for this one.
  const bool from_ptx = !context.fitness(plan.target) && !binary_->ptx.empty();
  check(cuda.cuModuleLoadData(&module, from_ptx ? binary_->ptx.c_str() : binary_->cubin.data()),
        fmt::format("load '{}' on the GPU", plan.signature.name));
  module_.reset(module, [&](CUmodule loaded) { context.clean_up([&] { cuda.cuModuleUnload(loaded); }); });
  for (const plan::Kernel& kernel : plan.kernels) kernels_.push_back(load(kernel));

  if (std::ranges::all_of(plan.kernels, [](const plan::Kernel& kernel) { return kernel.checks.empty(); }))
    return;
  reported_.reset(&plan, [&context](const plan::Plan* loaded) { context.checks().remove(*loaded); });
  context.checks().add(plan);
}

LoadedPlan::Kernel LoadedPlan::load(const plan::Kernel& kernel) {
  const Driver& cuda = driver();
  const std::string action = fmt::format("load kernel '{}' with {} threads and {} bytes of shared memory",
                                         kernel.name, kernel.threads, kernel.shared_bytes);
  CUfunction function = nullptr;
  check(cuda.cuModuleGetFunction(&function, module_.get(), kernel.name.c_str()), action);
  check(
      cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes),
      action);
  if (kernel.cluster > kMaxPortableCluster)
    check(cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1), action);

  int registers = 0;
  check(cuda.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function), action);
  if (kernel.entry_registers && registers != *kernel.entry_registers) {
    throw_error(
        "{}kernel '{}' would hang: it moves registers between warpgroups and must start with {} a "
        "thread, but has {}; turn warp_specialize off",
        error_at(kernel.location), kernel.name, *kernel.entry_registers, registers);
  }
  int resident = 0;
  check(cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(&resident, function, kernel.threads,
                                                         kernel.shared_bytes),
        action);
  Residence residence{.on_multiprocessor = resident, .on_gpu = resident * context_.multiprocessors()};
  if (resident > 0 && kernel.cluster > 1) {
    CUlaunchAttribute cluster{};
    const CUlaunchConfig config = configuration(kernel, kernel.cluster, nullptr, cluster);
    check(cuda.cuOccupancyMaxActiveClusters(&resident, function, &config), action);
    residence.on_gpu = resident * kernel.cluster;
  }
  if (resident == 0) {
    throw_error(
        "{}kernel '{}' does not fit this GPU: it needs {} threads of {} registers and {} bytes of shared "
        "memory, in clusters of {}",
        error_at(kernel.location), kernel.name, kernel.threads, registers, kernel.shared_bytes,
        kernel.cluster);
  }

  const auto counters = std::ranges::count(kernel.arguments, Kind::Counter, &plan::Argument::kind);
  if (counters > plan::kMaxCounters)
    throw_error("kernel '{}' has {} counters; the limit is {}", kernel.name, counters, plan::kMaxCounters);
  has_failure_mark_ |= std::ranges::count(kernel.arguments, Kind::FailureMark, &plan::Argument::kind) > 0;
  needs_scratch_ |= counters > 0 || has_failure_mark_;
  if (needs_scratch_) context_.scratch().reserve();
  const size_t maps = std::ranges::count_if(kernel.arguments, &plan::Argument::is_map);
  arguments_ += kernel.arguments.size();
  tensor_maps_ += maps;
  return {.function = function, .maps = std::vector<CachedMap>(maps), .residence = residence};
}

Commands LoadedPlan::commands(const Launch& launch) {
  const plan::Numbers numbers = evaluate_plan(plan_, launch, context_.multiprocessors());
  Commands commands{.blocks = std::pmr::vector<int64_t>(launch.memory()),
                    .words = std::pmr::vector<uint64_t>(arguments_, launch.memory()),
                    .maps = std::pmr::vector<CUtensorMap>(launch.memory()),
                    .parameters = std::pmr::vector<void*>(arguments_, launch.memory())};
  uint64_t* word = commands.words.data();
  commands.maps.reserve(tensor_maps_);
  const std::scoped_lock lock(maps_mutex_);
  for (size_t index = 0; index < kernels_.size(); ++index) {
    if (commands.blocks.emplace_back(numbers[plan_.kernels[index].blocks].value) <= 0) continue;
    auto cached = kernels_[index].maps.begin();
    for (const plan::Argument& argument : plan_.kernels[index].arguments) {
      // The driver copies each parameter's own size from its word, which on a little-endian host is the low
      // bytes.
      if (argument.kind == Kind::Value)
        *word =
            plan::zero_extend(numbers[argument.index].value, plan_.signature.formulas[argument.index].bits);
      if (argument.kind == Kind::Address) *word = device_pointer(launch.tensors[argument.index].view.data());
      if (argument.kind == Kind::TensorMap)
        commands.maps.push_back(tensor_map(*cached++, argument, launch.tensors[argument.index].view));
      if (const auto& [dim, start, extent] = argument.clip; argument.kind == Kind::ClippedMap) {
        const tl::TensorView& whole = launch.tensors[argument.index].view;
        commands.maps.push_back(
            tensor_map(*cached++, argument, whole.slice(dim, numbers[start].value, numbers[extent].value)));
      }
      ++word;
    }
  }
  return commands;
}

void LoadedPlan::enqueue(Commands& commands, CUstream stream) const {
  const Range range(plan_.signature.name);
  if (!needs_scratch_ && !reported_) return start_kernels(commands, stream, nullptr, {});
  const Destination destination(stream);
  if (!needs_scratch_) return start_kernels(commands, stream, &destination, {});
  const auto start = [&](Scratch scratch) {
    // Every replay of a graph has the same call number.
    if (has_failure_mark_ && destination.graph != nullptr)
      check(driver().cuMemsetD8Async(scratch.failure_mark(), 0, sizeof(uint64_t), stream), "fill GPU memory");
    start_kernels(commands, stream, &destination, scratch);
  };
  context_.scratch().lend(destination, std::cref(start));
}

void LoadedPlan::start_kernels(Commands& commands, CUstream stream, const Destination* destination,
                               Scratch scratch) const {
  const uint64_t call_number = has_failure_mark_ ? context_.scratch().call_number(kernels_.size()) : 0;
  uint64_t* word = commands.words.data();
  CUtensorMap* map = commands.maps.data();
  for (size_t index = 0; index < kernels_.size(); ++index) {
    if (commands.blocks[index] <= 0) continue;
    const plan::Kernel& kernel = plan_.kernels[index];
    void** parameter = commands.parameters.data();
    for (const plan::Argument& argument : kernel.arguments) {
      if (argument.kind == Kind::Counter) *word = scratch.counter(argument.index);
      if (argument.kind == Kind::FailureMark) *word = scratch.failure_mark();
      if (argument.kind == Kind::CallNumber) *word = call_number;
      if (argument.kind == Kind::Status && !kernel.checks.empty())
        *word = context_.checks().status_word(kernel, *destination);
      *parameter++ = argument.is_map() ? static_cast<void*>(map++) : word;
      ++word;
    }
    CUlaunchAttribute cluster{};
    const CUlaunchConfig config = configuration(kernel, commands.blocks[index], stream, cluster);
    const CUresult result =
        driver().cuLaunchKernelEx(&config, kernels_[index].function, commands.parameters.data(), nullptr);
    if (result != CUDA_SUCCESS) check(result, fmt::format("launch kernel '{}'", kernel.name));
  }
}

const CUtensorMap& LoadedPlan::tensor_map(CachedMap& cached, const plan::Argument& argument,
                                          const tl::TensorView& tensor) {
  if (cached.tensor.data() == tensor.data() && same_bits(cached.tensor, tensor)) return cached.map;
  if (const CUresult result = encode(cached.map, argument, tensor); result != CUDA_SUCCESS) {
    cached = {};
    check(result,
          fmt::format("describe tensor '{}' to TMA ({}, strides [{}], dimensions [{}], box [{}], swizzle {})",
                      plan_.signature.tensors[argument.index].name, tensor.describe(),
                      fmt::join(tensor.strides(), ", "), fmt::join(argument.dims, ", "),
                      fmt::join(argument.box, ", "), argument.swizzle));
  }
  cached.tensor = tensor;
  return cached.map;
}

}  // namespace tlc::gpu
