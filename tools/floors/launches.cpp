// Times launches through tlc against the same kernel and parameters given straight to cuLaunchKernel.
#include <dlfcn.h>

#include "tools/floors/floors.h"

namespace tlc::floors {
namespace {

constexpr int64_t kHeadDim = 128;
constexpr int64_t kMaxBatch = 3;
constexpr int64_t kMaxLength = 128;
constexpr int64_t kOffsets = 7;
// Well within the driver's queue, so that no launch waits for the GPU.
constexpr int kLaunchesInRound = 200;

}  // namespace

void* driver_function(const char* name) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (function == nullptr) throw tl::Error(std::string("the driver lacks ") + name);
  return function;
}

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw tl::Error("CUDA error " + std::to_string(result));
}

Attention::Attention(const tl::CacheOptions& cache) : program_(tl::kernels::attention(), {.cache = cache}) {
  for (tl::GpuTensor& tensor : memory_)
    tensor =
        tl::GpuTensor(tl::HostTensor::random(tl::f16, {(kMaxBatch * kMaxLength) + kOffsets, kHeadDim}, 1));
  CUstream stream = nullptr;
  check(TLC_DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
  stream_.reset(stream, TLC_DRIVER(cuStreamDestroy));
  launch(0);
}

void Attention::launch(int turn) const {
  const int64_t batch = 1 + (turn % kMaxBatch);
  const int64_t length = kMaxLength - (turn % kMaxLength);
  const auto view = [&](int index, tl::DType dtype, tl::DimList shape) {
    void* data = static_cast<uint16_t*>(memory_[index].data()) + (turn % kOffsets * kHeadDim);
    return tl::TensorView(tl::Memory::gpu, data, dtype, shape);
  };
  const std::array<int64_t, 4> shape = {batch, length, 1, kHeadDim};
  program_.launch({view(0, tl::f16, shape), view(1, tl::f16, shape), view(2, tl::f16, shape),
                   view(3, tl::f16, shape), view(4, tl::f32, {batch, 1, length})},
                  stream());
}

LaunchCosts time_launches(const Attention& attention, int rounds) {
  // A captured launch shows what tlc passes.
  CUgraph graph = nullptr;
  check(TLC_DRIVER(cuStreamBeginCapture)(attention.stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  attention.launch(0);
  check(TLC_DRIVER(cuStreamEndCapture)(attention.stream(), &graph));
  const std::shared_ptr<CUgraph_st> owner(graph, TLC_DRIVER(cuGraphDestroy));
  std::array<CUgraphNode, 2> nodes{};
  size_t count = nodes.size();
  check(TLC_DRIVER(cuGraphGetNodes)(graph, nodes.data(), &count));
  if (count != 1 || attention.program().kernels()[0].cluster != 1)
    throw tl::Error("attention is not one kernel without clusters, so cuLaunchKernel cannot stand for it");
  CUDA_KERNEL_NODE_PARAMS kernel{};
  check(TLC_DRIVER(cuGraphKernelNodeGetParams)(nodes[0], &kernel));
  const auto launch_kernel = TLC_DRIVER(cuLaunchKernel);

  const auto time = [&](auto launch) {
    attention.finish();
    return microseconds([&] {
             for (int turn = 0; turn < kLaunchesInRound; ++turn) launch(turn);
           }) /
           kLaunchesInRound;
  };
  std::array<std::vector<double>, 3> times;
  for (int round = 0; round < rounds; ++round) {
    times[0].push_back(time([&](int) {
      check(launch_kernel(kernel.func, kernel.gridDimX, 1, 1, kernel.blockDimX, 1, 1, kernel.sharedMemBytes,
                          attention.stream(), kernel.kernelParams, kernel.extra));
    }));
    times[1].push_back(time([&](int) { attention.launch(0); }));
    times[2].push_back(time([&](int turn) { attention.launch(turn); }));
  }
  attention.finish();
  return {.bare = median(times[0]), .repeating = median(times[1]), .changing = median(times[2])};
}

}  // namespace tlc::floors
