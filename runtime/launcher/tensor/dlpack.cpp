// Views of DLPack tensors.
#include <tl/dlpack.h>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

using tlc::throw_error;

// These codes are newer than the oldest DLPack header that tlc builds with.
constexpr uint8_t kDlpackBool = 6;
constexpr uint8_t kDlpackE4m3fn = 10;
constexpr uint8_t kDlpackE5m2 = 12;
constexpr uint8_t kDlpackE2m1 = 17;

DType dtype_of(DLDataType type) {
  if (type.bits == 4 && type.lanes == 2 &&
      (type.code == kDlpackE2m1 || type.code == kDLInt || type.code == kDLUInt))
    return u8;
  if (type.lanes == 1) {
    const bool whole_bytes = type.bits == 8 || type.bits == 16 || type.bits == 32 || type.bits == 64;
    if (type.code == kDlpackBool && type.bits == 8) return boolean;
    if (type.code == kDlpackE4m3fn && type.bits == 8) return e4m3;
    if (type.code == kDlpackE5m2 && type.bits == 8) return e5m2;
    if (type.code == kDLBfloat && type.bits == 16) return bf16;
    if (type.code == kDLFloat && (type.bits == 16 || type.bits == 32)) return type.bits == 16 ? f16 : f32;
    if (type.code == kDLFloat && type.bits == 64)
      throw_error("the tensor is float64, which tlc does not compute in; convert it to float32 or float16");
    if ((type.code == kDLInt || type.code == kDLUInt) && whole_bytes)
      return tlc::dtype_named(fmt::format("{}{}", type.code == kDLInt ? 'i' : 'u', type.bits));
  }
  throw_error("tlc has no element type for DLPack's code {} with {} bits and {} lanes", type.code, type.bits,
              type.lanes);
}

Memory memory_of(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Memory::host;
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) return Memory::gpu;
  throw_error("the tensor is on DLPack device type {}; tlc takes CPU and CUDA tensors",
              static_cast<int>(device.device_type));
}

DimList list_of(const int64_t* values, int count) {
  if (values == nullptr || count <= 0) return {};
  return {values, values + count};
}

}  // namespace

TensorView view_of(const DLTensor& tensor) {
  const TensorView view(memory_of(tensor.device), static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                        dtype_of(tensor.dtype), list_of(tensor.shape, tensor.ndim),
                        list_of(tensor.strides, tensor.ndim));
  return tensor.device.device_type == kDLCUDA ? view.on_gpu(tensor.device.device_id) : view;
}

}  // namespace tl
