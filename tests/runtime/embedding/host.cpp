#include "tests/runtime/embedding/host.h"

#include <dlfcn.h>
#include <tl/dsl.h>

#include <numeric>

namespace host {

using namespace tl;

void* find(const char* name) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_NOW);
  return dlsym(kDriver, name);
}

void expect_success(CUresult result, const char* name) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(name + (" returns " + std::to_string(result)));
}

Program chain() {
  constexpr int64_t kTile = 32;
  Kernel k("chain");
  const Expr shift = k.scalar("shift", i32, 0);
  auto x = k.input("x", i32, {kElements});
  auto doubled = k.workspace("doubled", i32, {kElements});
  auto y = k.output("y", i32, {kElements});
  const Expr first = k.grid(kElements / kTile, {.blocks_per_sm = 1, .persistence = Persistence::queue});
  check(x(0) >= 0, "x starts at 0 or above");
  for (const Expr i : parallel(kTile)) doubled((first * kTile) + i) = x((first * kTile) + i) * 2;
  const Expr second = k.grid(kElements / 1024);
  for (const Expr i : parallel(1024)) y((second * 1024) + i) = doubled((second * 1024) + i) + shift;
  return k.finish();
}

Job::Job(int first, int offset) : first_(first), y_memory_(i32, {offset + kElements}) {
  const HostTensor values(i32, {kElements});
  std::iota(static_cast<int32_t*>(values.data()), static_cast<int32_t*>(values.data()) + values.elements(),
            first);
  x = GpuTensor(values);
  y = y_memory_.slice(0, offset, kElements);
  workspace = {.data = workspace_memory_.data(), .bytes = kElements * 4};
}

testing::AssertionResult Job::has_result(int shift) const {
  const HostTensor result(y);
  for (int index = 0; index < kElements; ++index) {
    const int32_t got = static_cast<const int32_t*>(result.data())[index];
    if (got != (2 * (first_ + index)) + shift)
      return testing::AssertionFailure() << "y(" << index << ") is " << got;
  }
  return testing::AssertionSuccess();
}

Stream::Stream(unsigned flags) {
  CUstream stream = nullptr;
  CUDA(cuStreamCreate, &stream, flags);
  stream_.reset(stream, [](CUstream owned) { CUDA(cuStreamDestroy, owned); });
}

Graph::Graph(CUstream stream, const std::function<void()>& enqueue) {
  CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_NO_THROW(enqueue());
  CUgraph graph = nullptr;
  CUDA(cuStreamEndCapture, stream, &graph);
  CUgraphExec instance = nullptr;
  CUDA(cuGraphInstantiate, &instance, graph, 0);
  CUDA(cuGraphDestroy, graph);
  instance_.reset(instance, [](CUgraphExec owned) { CUDA(cuGraphExecDestroy, owned); });
}

void Graph::launch(CUstream stream) const { CUDA(cuGraphLaunch, instance_.get(), stream); }

}  // namespace host
