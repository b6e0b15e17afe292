// Lends host tensors to the GPU for one run.
#pragma once

#include <tl/tensor.h>

namespace tlc::gpu {

// A copy on the GPU with the same strides and alignment, and so with whatever lies between the elements.
class StagedTensor {
 public:
  StagedTensor(const tl::TensorView& host, bool written);

  [[nodiscard]] const tl::TensorView& view() const { return view_; }
  // Brings back the bytes that changed. Those between the elements may belong to another output.
  void copy_back() const;

 private:
  std::byte* host_;
  int64_t bytes_;
  bool written_;
  std::shared_ptr<void> storage_;
  std::byte* gpu_;
  tl::TensorView view_;
  std::vector<std::byte> before_;  // kept only for a written tensor that is not dense
};

}  // namespace tlc::gpu
