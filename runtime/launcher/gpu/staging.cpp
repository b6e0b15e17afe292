// Lends host tensors to the GPU for one run.
#include "runtime/launcher/gpu/staging.h"

#include "runtime/launcher/gpu/context.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc::gpu {

constexpr int64_t kAllocationAlignment = 256;

StagedTensor::StagedTensor(const tl::TensorView& host, bool written)
    : host_(static_cast<std::byte*>(host.data()) + byte_range(host).begin),
      bytes_(byte_range(host).size()),
      written_(written),
      storage_(allocate(bytes_ + kAllocationAlignment)),
      gpu_(static_cast<std::byte*>(storage_.get()) +
           (reinterpret_cast<uintptr_t>(host_) % kAllocationAlignment)),
      view_(relocated(host, tl::Memory::gpu, gpu_ - byte_range(host).begin)) {
  upload(gpu_, host_, bytes_);
  if (written && !is_dense(host)) before_.assign(host_, host_ + bytes_);
}

void StagedTensor::copy_back() const {
  if (!written_) return;
  if (before_.empty()) {
    download(host_, gpu_, bytes_);
    return;
  }
  std::vector<std::byte> after(bytes_);
  download(after.data(), gpu_, bytes_);
  for (int64_t offset = 0; offset < bytes_; ++offset)
    if (after[offset] != before_[offset]) host_[offset] = after[offset];
}

}  // namespace tlc::gpu
