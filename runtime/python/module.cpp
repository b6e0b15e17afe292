// The Python module `tlc`: loads programs and calls them on DLPack tensors.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tl/dlpack.h>
#include <tl/tuning.h>

#include <deque>

namespace nb = nanobind;
using namespace nb::literals;

namespace {

// A value of an enumeration whose names, in order, are `names`.
template <typename Enum>
Enum choose(std::string_view what, std::string_view name, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw tl::Error(fmt::format("there is no {} '{}'; choose from {}", what, name, fmt::join(names, ", ")));
  return static_cast<Enum>(found - names.begin());
}

tl::DType dtype_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (int dtype = 0; dtype <= static_cast<int>(tl::f32); ++dtype)
    names.push_back(tl::dtype_name(static_cast<tl::DType>(dtype)));
  return choose<tl::DType>("element type", name, names);
}

tl::Stream stream_of(nb::handle stream) {
  if (stream.is_none()) return nullptr;
  uintptr_t address = 0;
  if (!nb::try_cast(nb::getattr(stream, "cuda_stream", stream), address))
    throw nb::type_error("stream must be a torch.cuda.Stream or a CUDA stream's address");
  return reinterpret_cast<tl::Stream>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The arguments of one call, and what keeps their names and memory alive.
class Call {
 public:
  Call(const nb::args& positional, const nb::dict& named) {
    for (const nb::handle value : positional) add(fmt::format("number {}", arguments_.size() + 1), "", value);
    for (const auto [key, value] : named) {
      const std::string& name = names_.emplace_back(nb::cast<std::string>(key));
      add("'" + name + "'", name, value);
    }
  }

  [[nodiscard]] const std::vector<tl::Argument>& arguments() const { return arguments_; }

 private:
  void add(const std::string& label, std::string_view name, nb::handle value) {
    try {
      if (const std::optional<tl::TensorView> tensor = tensor_of(value)) {
        arguments_.emplace_back(name, *tensor);
        return;
      }
    } catch (const tl::Error& error) {
      throw tl::Error(fmt::format("argument {}: {}", label, error.what()));
    }
    // An array that could not be exported must not pass for its only element.
    const bool is_scalar = !nb::hasattr(value, "__len__");
    const bool is_integer = is_scalar && PyIndex_Check(value.ptr()) != 0;
    if (int64_t integer = 0; is_integer && nb::try_cast(nb::int_(value), integer)) {
      arguments_.emplace_back(name, integer);
    } else if (uint64_t natural = 0; is_integer && nb::try_cast(nb::int_(value), natural)) {
      arguments_.emplace_back(name, natural);
    } else if (double real = 0; is_scalar && nb::try_cast(value, real)) {
      arguments_.emplace_back(name, real);
    } else {
      throw nb::type_error(
          fmt::format("argument {} is a {}; expected a number, or a tensor that DLPack can export", label,
                      nb::inst_name(value).c_str())
              .c_str());
    }
  }

  std::optional<tl::TensorView> tensor_of(nb::handle value) {
    if (nb::isinstance<nb::tuple>(value)) {
      std::pair<std::string, std::vector<int64_t>> stand_in;
      if (!nb::try_cast(value, stand_in)) return std::nullopt;
      return tl::TensorView(tl::Memory::host, static_cast<void*>(nullptr), dtype_named(stand_in.first),
                            stand_in.second);
    }
    if (!nb::hasattr(value, "__dlpack__")) return std::nullopt;
    if (nb::ndarray<> array; nb::try_cast(value, array, /*convert=*/false))
      return keep(nb::ndarray<nb::ro>(array));
    if (nb::ndarray<nb::ro> array; nb::try_cast(value, array, /*convert=*/false))
      return keep(array).as_read_only();
    return std::nullopt;
  }

  tl::TensorView keep(const nb::ndarray<nb::ro>& array) {
    arrays_.push_back(array);
    return tl::view_of({.data = const_cast<void*>(array.data()),
                        .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                        .ndim = static_cast<int>(array.ndim()),
                        .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
                        .shape = const_cast<int64_t*>(array.shape_ptr()),
                        .strides = const_cast<int64_t*>(array.stride_ptr())});
  }

  std::deque<std::string> names_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<tl::Argument> arguments_;
};

// Compiling takes seconds, in which other threads may compile too.
template <typename Work>
auto without_gil(const nb::args& positional, const nb::kwargs& named, Work work) {
  const Call call(positional, named);
  const nb::gil_scoped_release release;
  return work(call.arguments());
}

tl::Parameters parameters_of(const std::optional<nb::dict>& values, const Call& inputs) {
  std::map<std::string, std::string> texts;
  for (const auto [name, value] : values.value_or(nb::dict())) {
    std::string& text = texts[nb::str(name).c_str()];
    text = nb::str(value).c_str();
    if (nb::isinstance<nb::bool_>(value)) text = nb::cast<bool>(value) ? "true" : "false";
  }
  std::map<std::string, tl::Parameters::Input> tensors;
  for (const tl::Argument& argument : inputs.arguments()) {
    const auto* view = std::get_if<tl::TensorView>(&argument.value);
    if (view == nullptr) throw tl::Error(fmt::format("input '{}' is not a tensor", argument.name));
    tensors[std::string(argument.name)] = {.dtype = view->dtype(),
                                           .shape = {view->shape().begin(), view->shape().end()}};
  }
  return tl::Parameters(texts, tensors);
}

tl::CompiledProgram load(nb::handle program, const std::optional<nb::dict>& values,
                         const std::optional<nb::dict>& inputs, std::string_view device,
                         const std::string& arch, uint64_t seed, bool tuned) {
  const std::string where = nb::str(program).c_str();
  const Call call(nb::borrow<nb::args>(nb::tuple()), inputs.value_or(nb::dict()));
  tl::Parameters parameters = parameters_of(values, call);
  const tl::CompileOptions options{
      .device = choose<tl::Device>("device", device, {"gpu", "sim", "ref"}), .arch = arch, .seed = seed};
  const nb::gil_scoped_release release;
  const tl::ProgramSource source = tl::find_program(where);
  const tl::Program built = source.build(parameters);
  if (const auto unused = parameters.unused(); !unused.empty()) {
    std::vector<std::string> known;
    for (const tl::Parameters::Request& request : parameters.requests()) known.push_back(request.name);
    throw tl::Error(
        fmt::format("{} has no parameter '{}' (it has [{}]); sizes and scalars are arguments of a call",
                    where, unused.begin()->first, fmt::join(known, ", ")));
  }
  if (!tuned || options.device != tl::Device::gpu) return tl::CompiledProgram(built, options);
  const tl::TunedProgram loaded = tl::load_tuned(source, parameters, call.arguments(), options);
  if (!loaded.note.empty()) {
    const nb::gil_scoped_acquire acquire;
    PySys_FormatStderr("tlc: %s\n", loaded.note.c_str());
  }
  return loaded.compiled;
}

nb::object emit(const tl::CompiledProgram& program, std::string_view name, const nb::args& positional,
                const nb::kwargs& named) {
  const auto form = choose<tl::Form>("form", name, {"tile", "thread", "cuda", "ptx", "cubin", "plan"});
  const std::string code =
      without_gil(positional, named, [&](tl::Arguments all) { return program.emit(form, all); });
  if (form == tl::Form::cubin) return nb::bytes(code.data(), code.size());
  return nb::str(code.data(), code.size());
}

void define_records(nb::module_& module) {
  using Tensor = tl::Signature::TensorEntry;
  nb::class_<Tensor>(module, "TensorInfo", "A tensor that a program takes.")
      .def_ro("name", &Tensor::name)
      .def_ro("extents", &Tensor::extents)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return tl::dtype_name(tensor.dtype); })
      .def_prop_ro("use", [](const Tensor& tensor) { return tl::use_name(tensor.use); });
  nb::class_<tl::KernelInfo>(module, "KernelInfo", "The resources of a compiled kernel.")
      .def_ro("name", &tl::KernelInfo::name)
      .def_ro("threads", &tl::KernelInfo::threads)
      .def_ro("cluster", &tl::KernelInfo::cluster)
      .def_ro("shared_bytes", &tl::KernelInfo::shared_bytes)
      .def_ro("registers", &tl::KernelInfo::registers)
      .def_ro("stack_bytes", &tl::KernelInfo::stack_bytes)
      .def_ro("spill_store_bytes", &tl::KernelInfo::spill_store_bytes)
      .def_ro("spill_load_bytes", &tl::KernelInfo::spill_load_bytes)
      .def_ro("serialized_wgmma", &tl::KernelInfo::serialized_wgmma);
}

void define_program(nb::module_& module) {
  using Program = tl::CompiledProgram;
  nb::class_<Program>(module, "Program", "A program for one device; see tlc.load.")
      .def_prop_ro("name", [](const Program& program) { return program.signature().name; })
      .def_prop_ro("tensors", [](const Program& program) { return program.signature().tensors; })
      .def_prop_ro("diagnostics",
                   [](const Program& program) {
                     std::vector<std::string> texts;
                     for (const tl::Diagnostic& diagnostic : program.diagnostics())
                       texts.push_back(diagnostic.text);
                     return texts;
                   })
      .def(
          "__call__",
          [](const Program& program, const nb::args& positional, nb::handle stream, const nb::kwargs& named) {
            without_gil(positional, named, [&, on = stream_of(stream)](tl::Arguments all) {
              program.launch(all, on, tl::kPooledWorkspace);
            });
          },
          "args"_a, "stream"_a.none() = nb::none(), "kwargs"_a,
          "Launches on tensors, outputs too, given in order or by name, and on named sizes and scalars.")
      .def(
          "synchronize",
          [](const Program& program, nb::handle stream) {
            const tl::Stream on = stream_of(stream);
            const nb::gil_scoped_release release;
            program.synchronize(on);
          },
          "stream"_a.none() = nb::none(),
          "Waits for the stream, and raises if a check of the program has failed.")
      .def(
          "shapes",
          [](const Program& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named,
                               [&](tl::Arguments all) { return program.shapes(all).tensors; });
          },
          "The shape of every tensor, given some of the arguments.")
      .def(
          "flops",
          [](const Program& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named, [&](tl::Arguments all) { return program.flops(all); });
          },
          "The operations of the tile products, or None if they depend on data.")
      .def(
          "kernels",
          [](const Program& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named, [&](tl::Arguments all) { return program.kernels(all); });
          },
          "Compiles for these arguments, with no need of a GPU, and describes the kernels.")
      .def("emit", emit, "The code as 'tile', 'thread', 'cuda', 'ptx', 'cubin' or 'plan'.");
}

}  // namespace

NB_MODULE(tlc, module) {
  module.doc() = "Tile programs for NVIDIA GPUs.";
  const nb::exception<tl::Error> error(module, "Error", PyExc_RuntimeError);
  define_records(module);
  define_program(module);
  module.def(
      "load", load, "program"_a, "parameters"_a.none() = nb::none(), nb::kw_only(),
      "inputs"_a.none() = nb::none(), "device"_a = "gpu", "arch"_a = "", "seed"_a = 0, "tuned"_a = true,
      "Builds a shipped program, file.cpp[:name] or file.mlir. Types and fixed extents that `parameters` "
      "leaves open follow `inputs`: tensors, or (dtype, shape) pairs, by name. Unless `tuned` is false, what "
      "`tlc tune` has stored for their sizes is used.");
  module.def(
      "programs",
      [] {
        std::map<std::string, std::string> summaries;
        for (const tl::ProgramSource& source : tl::shipped_programs())
          summaries[source.name] = source.summary;
        return summaries;
      },
      "The summary of each shipped program, by name.");
  module.def("gpu_problem", tl::gpu_problem, "None if programs can run on the GPU, and otherwise why not.");
}
