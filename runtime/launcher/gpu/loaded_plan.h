// A cubin and its launch plan in one CUDA context. Nothing here needs the compiler.
#pragma once

#include <bit>

#include "runtime/launcher/binding/binary.h"
#include "runtime/launcher/binding/binding.h"
#include "runtime/launcher/gpu/context.h"

namespace tlc::gpu {

// For views, which have no padding, and numbers.
template <typename Value>
bool same_bits(const Value& first, const Value& second) {
  using Words = std::array<uint64_t, sizeof(Value) / 8>;
  return std::bit_cast<Words>(first) == std::bit_cast<Words>(second);
}
static_assert(std::has_unique_object_representations_v<tl::TensorView>);

// What a launch gives the driver, but for its stream.
struct Commands {
  std::pmr::vector<int64_t> blocks;  // of each kernel
  // These two are of the kernels that have blocks, in order: a word for every argument, and the tensor maps.
  std::pmr::vector<uint64_t> words;
  std::pmr::vector<CUtensorMap> maps;
  std::pmr::vector<void*> parameters;  // room for those of any one kernel
};

class LoadedPlan {
 public:
  // Refuses a kernel that could not start, or would hang. `context` is current.
  LoadedPlan(Context& context, SharedBinary binary);

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] const plan::Plan& plan() const { return plan_; }

  // The blocks of a kernel that fit at once.
  struct Residence {
    int on_multiprocessor = 0;
    int on_gpu = 0;
  };
  [[nodiscard]] Residence residence(size_t kernel) const { return kernels_[kernel].residence; }

  // For both, the context is current. Every tensor of the launch has its memory.
  Commands commands(const Launch& launch);
  void enqueue(Commands& commands, CUstream stream) const;

 private:
  // The last tensor that an argument's map was encoded for.
  struct CachedMap {
    CUtensorMap map{};
    tl::TensorView tensor;
  };
  struct Kernel {
    CUfunction function = nullptr;
    std::vector<CachedMap> maps;
    Residence residence;
  };

  Kernel load(const plan::Kernel& kernel);
  // `destination` is null unless the plan has checks or needs scratch.
  void start_kernels(Commands& commands, CUstream stream, const Destination* destination,
                     Scratch scratch) const;

  // `maps_mutex_` is held.
  const CUtensorMap& tensor_map(CachedMap& cached, const plan::Argument& argument,
                                const tl::TensorView& tensor);

  Context& context_;
  SharedBinary binary_;
  const plan::Plan& plan_;
  // Of a plan with checks. It outlasts the module, whose unloading waits for the kernels.
  std::shared_ptr<const plan::Plan> reported_;
  std::shared_ptr<CUmod_st> module_;
  std::vector<Kernel> kernels_;
  // Of all the kernels together.
  size_t arguments_ = 0;
  size_t tensor_maps_ = 0;
  bool needs_scratch_ = false;
  bool has_failure_mark_ = false;
  std::mutex maps_mutex_;
};

}  // namespace tlc::gpu
