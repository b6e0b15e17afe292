// A small host application: a program, and streams and graphs from whichever driver the process has.
#pragma once

#include <cuda.h>

#include "tests/runtime/support.h"

// Calls a function of the driver, and throws if it fails. cuda.h renames some, hence the two steps.
#define CUDA_QUOTE(name) #name
#define CUDA(name, ...) \
  host::expect_success(reinterpret_cast<decltype(&(name))>(host::find(CUDA_QUOTE(name)))(__VA_ARGS__), #name)

namespace host {

void* find(const char* name);
void expect_success(CUresult result, const char* name);

inline constexpr int64_t kElements = 32768;

// y = 2 x + shift in two kernels, with a workspace, a work queue, and a check that x(0) is not negative.
tl::Program chain();

// A launch's own tensors. x(i) is first + i, and y starts `offset` elements into its memory.
class Job {
 public:
  explicit Job(int first, int offset = 0);

  [[nodiscard]] std::vector<tl::Argument> arguments(int shift) const { return {x, y, {"shift", shift}}; }
  void launch(const tl::Executable& program, int shift, tl::Stream stream) const {
    program.launch(arguments(shift), stream, workspace);
  }
  // Waits for the whole GPU.
  [[nodiscard]] testing::AssertionResult has_result(int shift) const;

  tl::GpuTensor x;
  tl::TensorView y;
  tl::Workspace workspace;

 private:
  int first_;
  tl::GpuTensor y_memory_;
  tl::GpuTensor workspace_memory_{tl::i32, {kElements}};
};

class Stream {
 public:
  explicit Stream(unsigned flags = CU_STREAM_NON_BLOCKING);
  operator CUstream() const { return stream_.get(); }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

class Graph {
 public:
  // In CUDA's strictest mode, which also forbids other threads to allocate or wait.
  Graph(CUstream stream, const std::function<void()>& enqueue);
  void launch(CUstream stream) const;

 private:
  std::shared_ptr<CUgraphExec_st> instance_;
};

// The stand-in driver starts afresh, and does on the CPU what the kernels of `chain` do.
void set_up_driver();

class GpuHost : public testing::Test {
 protected:
  void SetUp() override {
    set_up_driver();
    if (!tl::has_gpu()) GTEST_SKIP() << tl::gpu_problem().value_or("");
  }
};

}  // namespace host
