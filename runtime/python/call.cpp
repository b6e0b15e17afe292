#include "runtime/python/call.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tl/streams.h>

namespace nb = nanobind;

namespace tlc::python {
namespace {

using Entry = tl::Signature::TensorEntry;

tl::DType dtype_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (int dtype = 0; dtype <= static_cast<int>(tl::e5m2); ++dtype)
    names.push_back(tl::dtype_name(static_cast<tl::DType>(dtype)));
  return choose<tl::DType>("element type", name, names);
}

// As the array API standard spells it.
std::string standard_name(tl::DType dtype) {
  if (dtype == tl::boolean) return "bool";
  if (dtype == tl::e4m3) return "float8_e4m3fn";
  if (dtype == tl::e5m2) return "float8_e5m2";
  const char kind = tl::dtype_name(dtype)[0];
  const char* family = kind == 'b' ? "bfloat" : kind == 'f' ? "float" : kind == 'i' ? "int" : "uint";
  return fmt::format("{}{}", family, 8 * tl::dtype_bytes(dtype));
}

// None if an input is missing too, which the launch then reports.
std::vector<const Entry*> missing_outputs(const tl::Signature& signature, tl::Arguments arguments) {
  auto unnamed = std::ranges::count(arguments, std::string_view(), &tl::Argument::name);
  std::vector<const Entry*> missing;
  for (const Entry& tensor : signature.tensors) {
    if (tensor.use == tl::Use::workspace ||
        std::ranges::find(arguments, tensor.name, &tl::Argument::name) != arguments.end() || unnamed-- > 0)
      continue;
    if (tensor.use != tl::Use::output) return {};
    missing.push_back(&tensor);
  }
  return missing;
}

}  // namespace

Call::Call(const nb::tuple& positional, const nb::dict& named, StreamOrder* order) : order_(order) {
  arguments_.reserve(positional.size() + named.size());
  for (const nb::handle value : positional) add("", value);
  for (const auto [name, value] : named) add(nb::cast<std::string_view>(name), value);
}

void Call::add(std::string_view name, nb::handle value) {
  const auto label = [&] {
    return name.empty() ? fmt::format("number {}", arguments_.size() + 1) : fmt::format("'{}'", name);
  };
  const bool is_number = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
  try {
    if (const std::optional<tl::TensorView> tensor = is_number ? std::nullopt : tensor_of(value)) {
      arguments_.emplace_back(name, *tensor);
      return;
    }
  } catch (const tl::Error& error) {
    throw tl::Error(fmt::format("argument {}: {}", label(), error.what()));
  } catch (nb::python_error& error) {
    nb::raise_from(error, PyExc_TypeError, "DLPack cannot export argument %s", label().c_str());
  }
  // An array that could not be exported must not pass for its only element.
  const bool is_scalar = is_number || !nb::hasattr(value, "__len__");
  const bool is_integer = is_scalar && PyIndex_Check(value.ptr()) != 0;
  if (int64_t integer = 0; is_integer && nb::try_cast(nb::int_(value), integer)) {
    arguments_.emplace_back(name, integer);
  } else if (uint64_t natural = 0; is_integer && nb::try_cast(nb::int_(value), natural)) {
    arguments_.emplace_back(name, natural);
  } else if (double real = 0; is_scalar && nb::try_cast(value, real)) {
    arguments_.emplace_back(name, real);
  } else {
    throw nb::type_error(
        fmt::format("argument {} is a {}; expected a number, or a tensor that DLPack can export", label(),
                    nb::inst_name(value).c_str())
            .c_str());
  }
}

std::optional<tl::TensorView> Call::tensor_of(nb::handle value) {
  if (!type_.is(value.type())) {
    type_ = value.type();
    exchange_ = Exchange::of(type_);
  }
  if (exchange_ != nullptr) return borrow(value);
  if (nb::isinstance<nb::tuple>(value)) {
    std::pair<std::string, std::vector<int64_t>> stand_in;
    if (!nb::try_cast(value, stand_in)) return std::nullopt;
    return tl::TensorView(tl::Memory::host, static_cast<void*>(nullptr), dtype_named(stand_in.first),
                          stand_in.second);
  }
  if (!nb::hasattr(value, "__dlpack__")) return std::nullopt;
  std::pair<int, int> device;
  if (!nb::try_cast(value.attr("__dlpack_device__")(), device))
    throw tl::Error("its __dlpack_device__ does not give a device type and a number");
  const bool is_on_gpu = device.first == kDLCUDA || device.first == kDLCUDAManaged;
  const nb::object source = is_on_gpu ? export_in_order(value, device.second) : nb::borrow(value);
  if (nb::ndarray<> array; nb::try_cast(source, array, /*convert=*/false))
    return keep(value, nb::ndarray<nb::ro>(array));
  if (nb::ndarray<nb::ro> array; nb::try_cast(source, array, /*convert=*/false))
    return keep(value, array).as_read_only();
  return std::nullopt;
}

tl::TensorView Call::borrow(nb::handle value) {
  DLTensor tensor{.device = {kDLCPU, 0}};
  if (exchange_->describe(value.ptr(), &tensor) != 0) throw nb::python_error();
  const bool is_first = !first_.is_valid();
  const tl::TensorView borrowed = view(value, tensor);
  if (order_ == nullptr || borrowed.memory() == tl::Memory::host) return borrowed;
  if (is_first) {
    framework_stream_ = exchange_->current_stream(tensor.device);
    order_->propose(framework_stream_);
  } else if (exchange_ != framework_) {
    // Unlike __dlpack__, this protocol leaves the waiting to the borrower.
    const tl::Stream own = exchange_->current_stream(tensor.device);
    const int ordinal = tensor.device.device_id;
    if (const tl::Stream waiter = order_->add(own, ordinal); waiter != own)
      tl::wait_for_stream(waiter, own, ordinal);
  }
  return borrowed;
}

// The capsule of a tensor on the GPU. Its framework makes the stream that it is given wait for the tensor.
nb::object Call::export_in_order(nb::handle value, int ordinal) {
  const std::optional<tl::Stream> own = stream_of_tensor(value);
  const uintptr_t waiter =
      dlpack_number(order_ != nullptr ? order_->add(own, ordinal) : own.value_or(nullptr));
  const nb::object dlpack = value.attr("__dlpack__");
  try {
    return dlpack(nb::arg("stream") = waiter, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    // An exporter from before DLPack 1.0 does not know max_version.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return dlpack(nb::arg("stream") = waiter);
}

tl::TensorView Call::keep(nb::handle value, const nb::ndarray<nb::ro>& array) {
  arrays_.push_back(array);
  return view(value, {.data = const_cast<void*>(array.data()),
                      .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                      .ndim = static_cast<int>(array.ndim()),
                      .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
                      .shape = const_cast<int64_t*>(array.shape_ptr()),
                      .strides = const_cast<int64_t*>(array.stride_ptr())});
}

tl::TensorView Call::view(nb::handle value, const DLTensor& tensor) {
  const tl::TensorView view = tl::view_of(tensor);
  if (!first_.is_valid()) {
    first_ = value;
    device_ = view.memory() == tl::Memory::host ? DLDevice{kDLCPU, 0} : tensor.device;
    framework_ = exchange_;
  }
  return view;
}

nb::object Call::empty(tl::DType dtype, const std::vector<int64_t>& shape) const {
  if (framework_ != nullptr) return framework_->to_python(framework_->allocate(device_, dtype, shape));
  if (!nb::hasattr(first_, "__array_namespace__"))
    throw tl::Error(fmt::format("a {} has no array namespace to allocate from, so give the outputs too",
                                nb::inst_name(first_).c_str()));
  const nb::object library = first_.attr("__array_namespace__")();
  return library.attr("empty")(nb::tuple(nb::cast(shape)),
                               nb::arg("dtype") = library.attr(standard_name(dtype).c_str()),
                               nb::arg("device") = first_.attr("device"));
}

nb::object Call::add_outputs(const tl::Executable& program) {
  const std::vector<const Entry*> missing = missing_outputs(program.signature(), arguments_);
  if (missing.empty() || !first_.is_valid()) return nb::none();
  // A shape that follows an example value is one that the arguments leave open.
  const tl::Shapes shapes = program.shapes(arguments_);
  const tl::Shapes without_examples = program.shapes(arguments_, /*example_limit=*/1);
  for (const auto& [name, size] : shapes.sizes) {
    if (size != without_examples.sizes.at(name))
      throw tl::Error(fmt::format("{}: no argument settles the size {}; give it by name, or give '{}'",
                                  program.signature().name, name, missing.front()->name));
  }
  nb::list made;
  for (const Entry* output : missing) {
    const nb::object tensor = empty(output->dtype, shapes.tensors.at(output->name));
    made.append(tensor);
    add(output->name, tensor);
  }
  return missing.size() == 1 ? nb::object(made[0]) : nb::tuple(made);
}

tl::Workspace Call::workspace(const tl::Executable& program, tl::Stream stream) {
  const auto& tensors = program.signature().tensors;
  if (framework_ == nullptr || is_on_host() ||
      std::ranges::find(tensors, tl::Use::workspace, &Entry::use) == tensors.end() ||
      stream != framework_stream_)
    return tl::kPooledWorkspace;
  const int64_t bytes = program.workspace_bytes(arguments_);
  workspace_ = framework_->allocate(device_, tl::u8, {&bytes, 1});
  return {.data = tl::view_of(workspace_->tensor).data(), .bytes = bytes};
}

}  // namespace tlc::python
