// Which stream a call from Python runs on, and how it keeps in order with the streams of its tensors.
#pragma once

#include <nanobind/nanobind.h>
#include <tl/executable.h>

#include <optional>
#include <vector>

namespace tlc::python {

// Of an object with `__cuda_stream__` or `cuda_stream`, or of an address.
tl::Stream stream_of(nanobind::handle stream);
// The stream that a tensor's framework uses it on, if its `__cuda_array_interface__` tells.
std::optional<tl::Stream> stream_of_tensor(nanobind::handle tensor);
// As `__dlpack__` takes it.
uintptr_t dlpack_number(tl::Stream stream);

// Makes a launch look to each tensor's framework as if it had run on that framework's own stream. The launch
// follows the work that is there, and later work there follows the launch. Where a framework does not tell
// its stream, the only way to come before its later work is to finish before the call returns.
class StreamOrder {
 public:
  // `chosen` is the caller's `stream=`, which may be None.
  explicit StreamOrder(nanobind::handle chosen) {
    if (!chosen.is_none()) stream_ = stream_of(chosen);
  }

  // The caller's choice, or else the first proposal, or else the default stream.
  [[nodiscard]] tl::Stream stream() const { return stream_.value_or(nullptr); }
  void propose(tl::Stream stream) { stream_ = stream_.value_or(stream); }

  // Proposes the stream of a tensor on GPU `ordinal`, and gives the one that must now wait for that tensor.
  tl::Stream add(std::optional<tl::Stream> own, int ordinal);
  // After the launch.
  void hand_back(const tl::Executable& program) const;

 private:
  std::optional<tl::Stream> stream_;
  std::vector<tl::Stream> others_;
  bool has_unknown_stream_ = false;
  int ordinal_ = 0;
};

}  // namespace tlc::python
