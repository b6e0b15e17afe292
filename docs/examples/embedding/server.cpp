// A host that owns its context, streams and memory. It defines a kernel, compiles it in the background, and
// launches it from several threads and in a graph. Link libtlc and libcuda.
#include <cuda.h>
#include <tl/dsl.h>
#include <tl/runtime.h>

#include <cstdio>

namespace {

constexpr int64_t kWidth = 1024;

// y = x - (the mean of each row of x), in two kernels that share a workspace.
tl::Program center_rows() {
  using namespace tl;
  Kernel k("center_rows");
  const Expr tokens = k.dims("tokens");
  auto x = k.input("x", f32, {tokens, kWidth});
  auto sums = k.workspace("sums", f32, {tokens});
  auto y = k.output("y", f32, {tokens, kWidth});

  const Range rows = block(k.grid(ceildiv(tokens, 4)), 4);
  auto tile = alloc_fragment(f32, {4, kWidth});
  auto sum = alloc_fragment(f32, {4});
  copy(x(rows, block(0, kWidth)), tile);
  reduce_sum(tile, sum, 1);
  copy(sum, sums(rows));

  const Expr row = k.grid(tokens);
  for (const Expr j : parallel(kWidth)) y(row, j) = x(row, j) - (sums(row) / kWidth);
  return k.finish();
}

void cuda(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

// What one thread needs to serve requests of up to kMaxTokens.
class Worker {
 public:
  static constexpr int64_t kMaxTokens = 256;

  explicit Worker(const tl::Executable& program)
      : program_(program), workspace_bytes_(program.workspace_bytes({{"tokens", kMaxTokens}})) {
    std::vector<float> ramp(kMaxTokens * kWidth);
    for (size_t index = 0; index < ramp.size(); ++index) ramp[index] = static_cast<float>(index % kWidth);
    cuda(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    cuda(cuMemAlloc(&x_, sizeof(float) * ramp.size()));
    cuda(cuMemAlloc(&y_, sizeof(float) * ramp.size()));
    cuda(cuMemAlloc(&workspace_, workspace_bytes_));
    cuda(cuMemcpyHtoD(x_, ramp.data(), sizeof(float) * ramp.size()));
    cuda(cuCtxSynchronize());
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    for (const CUdeviceptr memory : {x_, y_, workspace_}) cuMemFree(memory);
    cuStreamDestroy(stream_);
  }

  // Neither allocates nor waits.
  void enqueue(int64_t tokens) const {
    const tl::TensorView x(tl::Memory::gpu, address(x_), tl::f32, {tokens, kWidth});
    const tl::TensorView y(tl::Memory::gpu, address(y_), tl::f32, {tokens, kWidth});
    program_.launch({x, y}, stream_, {.data = address(workspace_), .bytes = workspace_bytes_});
  }

  void replay(int64_t tokens, int times) const {
    CUgraph graph = nullptr;
    CUgraphExec instance = nullptr;
    cuda(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    enqueue(tokens);
    cuda(cuStreamEndCapture(stream_, &graph));
    cuda(cuGraphInstantiate(&instance, graph, 0));
    while (times-- > 0) cuda(cuGraphLaunch(instance, stream_));
    program_.synchronize(stream_);
    cuda(cuGraphExecDestroy(instance));
    cuda(cuGraphDestroy(graph));
  }

  [[nodiscard]] float first_of_row(int64_t row) const {
    program_.synchronize(stream_);
    float value = 0;
    cuda(cuMemcpyDtoH(&value, y_ + (sizeof(float) * row * kWidth), sizeof value));
    return value;
  }

 private:
  static void* address(CUdeviceptr pointer) {
    return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
  }

  tl::Executable program_;
  int64_t workspace_bytes_;
  CUstream stream_ = nullptr;
  CUdeviceptr x_ = 0, y_ = 0, workspace_ = 0;
};

void serve() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  cuda(cuInit(0));
  cuda(cuDeviceGet(&device, 0));
  cuda(cuDevicePrimaryCtxRetain(&context, device));
  cuda(cuCtxSetCurrent(context));

  // No request will ever wait for the compiler.
  const tl::CompiledProgram program(center_rows(), {.compile_on_launch = false});
  std::future<void> ready = program.prepare_async({}, tl::Coverage::sizes);
  const std::array<Worker, 2> workers = {Worker(program), Worker(program)};
  ready.get();

  std::vector<std::future<float>> threads;
  for (const Worker& worker : workers) {
    threads.push_back(std::async(std::launch::async, [&] {
      cuda(cuCtxSetCurrent(context));
      for (int64_t tokens = 0; tokens <= 100; ++tokens) worker.enqueue(tokens);
      return worker.first_of_row(99);
    }));
  }
  for (std::future<float>& thread : threads) std::printf("thread: %g\n", thread.get());

  workers[0].replay(Worker::kMaxTokens, 10);
  std::printf("graph: %g\n", workers[0].first_of_row(Worker::kMaxTokens - 1));
}

}  // namespace

int main() {
  try {
    serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
