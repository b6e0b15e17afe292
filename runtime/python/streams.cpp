#include "runtime/python/streams.h"

#include <fmt/format.h>
#include <nanobind/stl/pair.h>
#include <tl/streams.h>

#include <algorithm>

namespace nb = nanobind;

namespace tlc::python {
namespace {

// CU_STREAM_LEGACY. DLPack and the CUDA array interface forbid 0, and give the default stream this number.
constexpr uintptr_t kDefaultStream = 1;

tl::Stream stream_at(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return address == kDefaultStream ? nullptr : reinterpret_cast<tl::Stream>(address);
}

}  // namespace

tl::Stream stream_of(nb::handle stream) {
  // PyTorch's streams have both, and the attribute is the faster.
  if (uintptr_t address = 0; nb::try_cast(nb::getattr(stream, "cuda_stream", stream), address))
    return stream_at(address);
  if (!nb::hasattr(stream, "__cuda_stream__")) {
    throw nb::type_error(
        fmt::format("stream is a {}; expected an object with __cuda_stream__, such as a stream "
                    "of PyTorch or CuPy, or a CUDA stream's address",
                    nb::inst_name(stream).c_str())
            .c_str());
  }
  const nb::object answer = stream.attr("__cuda_stream__")();
  std::pair<int, uintptr_t> version_and_address;
  if (!nb::try_cast(answer, version_and_address) || version_and_address.first != 0) {
    throw nb::type_error(
        fmt::format("the stream's __cuda_stream__ gave {}; expected version 0 and an address",
                    nb::repr(answer).c_str())
            .c_str());
  }
  return stream_at(version_and_address.second);
}

std::optional<tl::Stream> stream_of_tensor(nb::handle tensor) {
  // Frameworks raise errors of several types for a tensor that only DLPack can describe, such as one of bf16.
  const nb::object interface = nb::getattr(tensor, "__cuda_array_interface__", nb::none());
  uintptr_t address = 0;
  if (interface.is_none() || !nb::try_cast(interface.attr("get")("stream"), address)) return std::nullopt;
  return stream_at(address);
}

uintptr_t dlpack_number(tl::Stream stream) {
  return stream == nullptr ? kDefaultStream : reinterpret_cast<uintptr_t>(stream);
}

tl::Stream StreamOrder::add(std::optional<tl::Stream> own, int ordinal) {
  propose(own.value_or(nullptr));
  ordinal_ = ordinal;
  has_unknown_stream_ |= !own;
  if (!own || own == stream_ || std::ranges::find(others_, *own) != others_.end()) return stream();
  // A captured launch runs when its graph does, and CUDA lets it have no order with work outside the graph.
  if (tl::is_capturing(stream(), ordinal) && !tl::is_capturing(*own, ordinal)) return *own;
  others_.push_back(*own);
  return stream();
}

void StreamOrder::hand_back(const tl::Executable& program) const {
  for (const tl::Stream other : others_) tl::wait_for_stream(other, stream(), ordinal_);
  if (has_unknown_stream_ && !tl::is_capturing(stream(), ordinal_)) program.synchronize(stream());
}

}  // namespace tlc::python
