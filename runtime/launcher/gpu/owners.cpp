// Tensors that own their memory, and copies between host and GPU.
#include <cstdlib>

#include "runtime/launcher/gpu/context.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

std::vector<int64_t> shape_of(const TensorView& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}

TensorView unplaced(Memory memory, DType dtype, const std::vector<int64_t>& shape) {
  return {memory, static_cast<void*>(nullptr), dtype, shape};
}

std::shared_ptr<void> allocate_host(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  void* data = std::aligned_alloc(kAlignment, ((bytes / kAlignment) + 1) * kAlignment);
  if (data == nullptr) tlc::throw_error("the host has no room for a tensor of {} bytes", bytes);
  return {data, std::free};
}

// `destination` is dense host memory.
void gather(const TensorView& source, std::byte* destination) {
  const tlc::ByteRange range = tlc::byte_range(source);
  const int bytes = dtype_bytes(source.dtype());
  if (range.size() == 0) return;
  if (source.memory() == Memory::gpu) {
    const std::shared_ptr<void> copy = allocate_host(range.size());
    tlc::gpu::download(copy.get(), static_cast<std::byte*>(source.data()) + range.begin, range.size());
    gather(tlc::relocated(source, Memory::host, static_cast<std::byte*>(copy.get()) - range.begin),
           destination);
  } else if (tlc::is_dense(source)) {
    std::memcpy(destination, source.data(), range.size());
  } else {
    tlc::for_each_element(source, [&](const std::byte* address, int64_t position) {
      std::memcpy(destination + (position * bytes), address, bytes);
    });
  }
}

}  // namespace

HostTensor::HostTensor(DType dtype, const std::vector<int64_t>& shape)
    : TensorView(unplaced(Memory::host, dtype, shape)),
      storage_(allocate_host(tlc::byte_range(*this).size())) {
  place(storage_.get(), -1);
  poison();
}

HostTensor::HostTensor(DType dtype, const std::vector<int64_t>& shape, const std::vector<double>& values)
    : HostTensor(dtype, shape) {
  assign(values);
}

HostTensor::HostTensor(const TensorView& source)
    : TensorView(unplaced(Memory::host, source.dtype(), shape_of(source))),
      storage_(allocate_host(tlc::byte_range(*this).size())) {
  place(storage_.get(), -1);
  gather(source, static_cast<std::byte*>(data()));
}

HostTensor HostTensor::random(DType dtype, const std::vector<int64_t>& shape, uint64_t seed) {
  HostTensor tensor(dtype, shape);
  tensor.fill_random(seed);
  return tensor;
}

GpuTensor::GpuTensor(DType dtype, const std::vector<int64_t>& shape)
    : TensorView(unplaced(Memory::gpu, dtype, shape)),
      storage_(tlc::gpu::allocate(tlc::byte_range(*this).size())) {
  place(storage_.get(), tlc::gpu::Context::current().ordinal());
  // All ones is a NaN of every float type.
  const uint8_t poison = tlc::is_float(dtype) ? 0xff : 0xa5;
  tlc::gpu::set_bytes(data(), dtype == boolean ? 1 : poison, tlc::byte_range(*this).size());
}

GpuTensor::GpuTensor(const TensorView& source) : GpuTensor(source.dtype(), shape_of(source)) {
  const int64_t bytes = tlc::byte_range(*this).size();
  if (source.memory() == Memory::host && tlc::is_dense(source)) {
    tlc::gpu::upload(data(), source.data(), bytes);
  } else {
    tlc::gpu::upload(data(), HostTensor(source).data(), bytes);
  }
}

}  // namespace tl
