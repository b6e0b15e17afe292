// A cubin and its launch plan in one CUDA context. Nothing here needs the compiler.
#pragma once

#include "runtime/gpu/context.h"
#include "runtime/launch/binary.h"
#include "runtime/launch/binding.h"

namespace tlc::gpu {

class LoadedPlan {
 public:
  // Refuses a kernel that could not start, or would hang. `context` is current.
  LoadedPlan(Context& context, SharedBinary binary);

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const plan::Plan& plan() const { return plan_; }
  [[nodiscard]] bool has_counters() const { return has_counters_; }
  [[nodiscard]] bool has_checks() const { return status_ != nullptr; }

  // The context is current. Workspaces that the launch lacks are allocated in stream order.
  void launch(Launch& launch, CUstream stream, Context::Lane lane);
  // Throws, once, if a kernel has failed a check in this slot or in the shared one.
  void report_failed_check(int status_slot);

 private:
  // The last tensor that an argument's map was encoded for.
  struct CachedMap {
    CUtensorMap map{};
    tl::TensorView tensor;
  };
  struct Kernel {
    CUfunction function = nullptr;
    std::vector<CachedMap> maps;
  };

  Kernel load(const plan::Kernel& kernel);
  void launch_kernel(size_t index, int64_t blocks, const Launch& launch,
                     std::span<const plan::Number> numbers, CUstream stream, Context::Lane lane);
  CUtensorMap tensor_map(CachedMap& cached, const plan::Argument& argument, const tl::TensorView& tensor);

  Context& context_;
  SharedBinary binary_;
  const plan::Plan& plan_;
  std::shared_ptr<CUmod_st> module_;
  std::vector<Kernel> kernels_;
  bool has_counters_ = false;
  std::mutex maps_mutex_;
  // kStatusSlots words for each kernel, in host memory that the GPU can write. Null if no kernel has checks.
  std::shared_ptr<uint32_t> status_;
  CUdeviceptr status_on_gpu_ = 0;
};

}  // namespace tlc::gpu
