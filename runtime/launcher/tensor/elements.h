// Elements as bits and as numbers, and where in memory a tensor's elements are.
#pragma once

#include <tl/tensor.h>

#include <cstring>

namespace tlc {

// By the name that tl::dtype_name gives.
tl::DType dtype_named(std::string_view name);
bool is_float(tl::DType dtype);
bool is_signed_integer(tl::DType dtype);

// The element nearest to a number, in the low bits; see TensorView::set.
uint64_t encode_element(tl::DType dtype, double value);
double decode_element(tl::DType dtype, uint64_t bits);

// Hosts are little-endian, like the GPU.
inline void store_element(std::byte* address, int bytes, uint64_t bits) {
  switch (bytes) {
    case 1: std::memcpy(address, &bits, 1); break;
    case 2: std::memcpy(address, &bits, 2); break;
    case 4: std::memcpy(address, &bits, 4); break;
    default: std::memcpy(address, &bits, 8);
  }
}

inline uint64_t load_element(const std::byte* address, int bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, bytes);
  return bits;
}

// The bytes from a tensor's lowest element to the end of its highest, as offsets from element 0.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
};
ByteRange byte_range(const tl::TensorView& tensor);

// Whether the elements are in row-major order with no gaps.
bool is_dense(const tl::TensorView& tensor);

// The same shape and strides at another address.
tl::TensorView relocated(const tl::TensorView& tensor, tl::Memory memory, void* data);

// Calls visit(address, position) for each element, in row-major order.
template <typename Visit>
void for_each_element(const tl::TensorView& tensor, Visit visit) {
  const int64_t count = tensor.elements();
  const int64_t bytes = tl::dtype_bytes(tensor.dtype());
  const int64_t columns = tensor.rank() == 0 ? 1 : tensor.shape().back();
  const int64_t step = tensor.rank() == 0 ? 0 : tensor.strides().back() * bytes;
  for (int64_t position = 0; position < count; position += columns) {
    auto* row = static_cast<std::byte*>(tensor.data());
    int64_t rest = position / columns;
    for (int dim = tensor.rank() - 2; dim >= 0; --dim) {
      row += rest % tensor.shape()[dim] * tensor.strides()[dim] * bytes;
      rest /= tensor.shape()[dim];
    }
    for (int64_t column = 0; column < columns; ++column) visit(row + (column * step), position + column);
  }
}

}  // namespace tlc
