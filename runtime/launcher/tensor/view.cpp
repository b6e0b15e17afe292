// The geometry of tensor views.
#include <algorithm>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

using tlc::throw_error;

// Keeps every count and byte offset of a view, and sums of a few of them, inside 64 bits.
constexpr int64_t kMaxReach = int64_t{1} << 56;

void check_dim(const TensorView& tensor, int dim) {
  if (dim < 0 || dim >= tensor.rank()) throw_error("{} has no dimension {}", tensor.describe(), dim);
}

}  // namespace

TensorView::TensorView(Memory memory, void* data, DType dtype, DimList shape, DimList strides)
    : data_(data), memory_(memory), dtype_(dtype), rank_(static_cast<uint8_t>(shape.size())) {
  if (shape.size() > kMaxRank)
    throw_error("a tensor has {} dimensions; the limit is {}", shape.size(), kMaxRank);
  if (!strides.empty() && strides.size() != shape.size())
    throw_error("a tensor has {} extents and {} strides", shape.size(), strides.size());
  int64_t dense_stride = 1;
  bool is_negative = false;
  bool too_large = false;
  for (int dim = rank_ - 1; dim >= 0; --dim) {
    shape_[dim] = shape[dim];
    strides_[dim] = strides.empty() ? dense_stride : strides[dim];
    is_negative |= shape[dim] < 0;
    too_large |= __builtin_mul_overflow(dense_stride, std::max<int64_t>(shape[dim], 1), &dense_stride);
  }
  if (is_negative) throw_error("{} has a negative extent", describe());
  const int64_t most = kMaxReach / dtype_bytes(dtype);
  too_large |= dense_stride > kMaxReach;
  // No dense stride takes a dimension further than the count of elements.
  for (int dim = 0; dim < rank_ && (!strides.empty() || dense_stride > most); ++dim) {
    int64_t reach = 0;
    too_large |= __builtin_mul_overflow(std::max<int64_t>(shape[dim] - 1, 0), strides_[dim], &reach) ||
                 reach > most || reach < -most;
  }
  if (too_large) throw_error("{} is too large: a tensor has at most 2^56 elements and bytes", describe());
}

TensorView::TensorView(Memory memory, const void* data, DType dtype, DimList shape, DimList strides)
    : TensorView(memory, const_cast<void*>(data), dtype, shape, strides) {
  read_only_ = true;
}

int64_t TensorView::elements() const {
  int64_t count = 1;
  for (const int64_t extent : shape()) count *= extent;
  return count;
}

std::string TensorView::describe() const {
  return fmt::format("{}[{}]", dtype_name(dtype_), fmt::join(shape(), ", "));
}

TensorView TensorView::slice(int dim, int64_t start, int64_t count, int64_t step) const {
  check_dim(*this, dim);
  const double last =
      static_cast<double>(start) + (static_cast<double>(count - 1) * static_cast<double>(step));
  if (count < 0 || (count > 0 && (start < 0 || start >= shape_[dim] || last < 0 ||
                                  last >= static_cast<double>(shape_[dim])))) {
    throw_error("{} elements from {} in steps of {} do not fit dimension {} of {}", count, start, step, dim,
                describe());
  }
  TensorView view = *this;
  view.shape_[dim] = count;
  if (view.elements() == 0) return view;
  // In integers, since a view that only describes a layout has a null address.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  view.data_ = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data_) +
                                       (start * strides_[dim] * dtype_bytes(dtype_)));
  if (count > 1) view.strides_[dim] *= step;
  return view;
}

TensorView TensorView::transposed(int first, int second) const {
  check_dim(*this, first);
  check_dim(*this, second);
  TensorView view = *this;
  std::swap(view.shape_[first], view.shape_[second]);
  std::swap(view.strides_[first], view.strides_[second]);
  return view;
}

TensorView TensorView::as_read_only() const {
  TensorView view = *this;
  view.read_only_ = true;
  return view;
}

TensorView TensorView::on_gpu(int ordinal) const {
  if (memory_ != Memory::gpu) throw_error("{} is in host memory, not on GPU {}", describe(), ordinal);
  TensorView view = *this;
  view.gpu_ = ordinal;
  return view;
}

}  // namespace tl

namespace tlc {

ByteRange byte_range(const tl::TensorView& tensor) {
  int64_t lowest = 0;
  int64_t across = 0;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape()[dim] == 0) return {};
    const int64_t reach = (tensor.shape()[dim] - 1) * tensor.strides()[dim];
    lowest += std::min<int64_t>(reach, 0);
    across += reach;
  }
  const int64_t bytes = tl::dtype_bytes(tensor.dtype());
  return {.begin = lowest * bytes, .end = (across - lowest + 1) * bytes};
}

bool is_dense(const tl::TensorView& tensor) {
  int64_t stride = 1;
  for (int dim = tensor.rank() - 1; dim >= 0; --dim) {
    if (tensor.shape()[dim] > 1 && tensor.strides()[dim] != stride) return false;
    stride *= tensor.shape()[dim];
  }
  return true;
}

tl::TensorView relocated(const tl::TensorView& tensor, tl::Memory memory, void* data) {
  return {memory, data, tensor.dtype(), tensor.shape(), tensor.strides()};
}

}  // namespace tlc
