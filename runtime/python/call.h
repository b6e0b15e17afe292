// The arguments of one call from Python, and what keeps their memory alive.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/ndarray.h>

#include <algorithm>

#include "runtime/python/exchange.h"
#include "runtime/python/streams.h"

namespace tlc::python {

// A value of an enumeration whose names, in order, are `names`.
template <typename Enum>
Enum choose(std::string_view what, std::string_view name, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw tl::Error(fmt::format("there is no {} '{}'; choose from {}", what, name, fmt::join(names, ", ")));
  return static_cast<Enum>(found - names.begin());
}

// It borrows the names and the objects. The first tensor decides the framework and the device.
class Call {
 public:
  // A call that launches has an `order`, which learns the streams of its tensors.
  Call(const nanobind::tuple& positional, const nanobind::dict& named, StreamOrder* order = nullptr);

  [[nodiscard]] const std::vector<tl::Argument>& arguments() const { return arguments_; }
  [[nodiscard]] bool is_on_host() const { return first_.is_valid() && device_.device_type == kDLCPU; }

  // Adds the outputs that the call leaves out, and gives them: None, one tensor or a tuple.
  nanobind::object add_outputs(const tl::Executable& program);
  // From the framework's allocator if that serves the stream, and otherwise from CUDA's pool.
  tl::Workspace workspace(const tl::Executable& program, tl::Stream stream);

 private:
  void add(std::string_view name, nanobind::handle value);
  std::optional<tl::TensorView> tensor_of(nanobind::handle value);
  tl::TensorView borrow(nanobind::handle value);
  nanobind::object export_in_order(nanobind::handle value, int ordinal);
  tl::TensorView keep(nanobind::handle value, const nanobind::ndarray<nanobind::ro>& array);
  tl::TensorView view(nanobind::handle value, const DLTensor& tensor);
  [[nodiscard]] nanobind::object empty(tl::DType dtype, const std::vector<int64_t>& shape) const;

  StreamOrder* order_;
  std::vector<tl::Argument> arguments_;
  std::vector<nanobind::ndarray<nanobind::ro>> arrays_;
  OwnedTensor workspace_{nullptr, nullptr};

  nanobind::handle first_;
  DLDevice device_{kDLCPU, 0};
  const Exchange* framework_ = nullptr;
  tl::Stream framework_stream_ = nullptr;

  // Of the latest tensor, since the next is mostly of its type.
  nanobind::handle type_;
  const Exchange* exchange_ = nullptr;
};

}  // namespace tlc::python
