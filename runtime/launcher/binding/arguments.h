// The checked arguments of one run, in the forms that the devices take them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace tlc {

struct BoundTensor {
  std::string name;
  std::byte* data;  // element 0
  int element_bytes;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // in elements
  bool writable;
  bool initialized;  // whether it holds data before the run: an input or an inout tensor
};

// Integers are sign- or zero-extended from their type; floats are rounded to theirs.
using ScalarValue = std::variant<int64_t, float>;

// A value for every tl.tensor (workspaces too), tl.size and tl.scalar of a program, by name.
struct Bindings {
  std::map<std::string, BoundTensor> tensors;
  std::map<std::string, ScalarValue> scalars;
};

struct TensorMapArgument {
  const BoundTensor* tensor;
  std::vector<int64_t> dims;  // as on thread.make_tensor_map
  std::vector<int64_t> box;
  int swizzle;
  // The part of the tensor that it covers: so many elements from `start` on, along dimension `clipped_dim`.
  int64_t clipped_dim = -1;
  int64_t start = 0;
  int64_t extent = 0;

  [[nodiscard]] int64_t extent_of(int64_t dim) const {
    return dim == clipped_dim ? extent : tensor->shape[dim];
  }
};

// One block argument of a thread.kernel. A counter, the status word or the failure mark is a tensor of one
// element.
using KernelArgument = std::variant<ScalarValue, const BoundTensor*, TensorMapArgument>;

}  // namespace tlc
