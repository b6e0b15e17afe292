// The extension module of the package `tlc`: loads programs and calls them on DLPack tensors.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tl/program_cache.h>
#include <tl/tuning.h>
#include <unistd.h>

#include "runtime/python/call.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using tlc::python::Call;
using tlc::python::choose;
using tlc::python::stream_of;

// Python runs its signal handlers, and so raises KeyboardInterrupt, only in the main thread. Another thread
// must not even ask for the GIL, since that ends it if the interpreter is shutting down.
void handle_signals() {
  if (gettid() != getpid()) return;
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

const tl::TensorView* first_on_gpu(const Call& call) {
  for (const tl::Argument& argument : call.arguments()) {
    const auto* view = std::get_if<tl::TensorView>(&argument.value);
    if (view != nullptr && view->memory() == tl::Memory::gpu) return view;
  }
  return nullptr;
}

// The ordinal of the GPU that holds the tensors, or -1 if that is not known.
int gpu_of(const Call& call) {
  const tl::TensorView* view = first_on_gpu(call);
  return view != nullptr ? view->gpu() : -1;
}

// The GIL guards the members.
class Executable {
 public:
  // With `for_host`, calls on tensors in host memory go to the reference interpreter.
  explicit Executable(tl::Executable code, std::optional<tl::Program> for_host = std::nullopt)
      : code_(std::move(code)), for_host_(std::move(for_host)) {}

  [[nodiscard]] const tl::Executable& code() const { return code_; }

  nb::object call(const nb::args& positional, nb::handle stream, const nb::kwargs& named) {
    tlc::python::StreamOrder order(stream);
    Call call(positional, named, &order);
    return launch(call, order);
  }

  nb::object launch(Call& call, tlc::python::StreamOrder& order) {
    last_on_host_ = for_host_ && call.is_on_host();
    if (last_on_host_ && !interpreter_)
      interpreter_ = tl::CompiledProgram(*for_host_, {.device = tl::Device::ref, .poll = handle_signals});
    const tl::Executable& code = last_on_host_ ? *interpreter_ : code_;
    const tl::Stream on = last_stream_ = order.stream();
    nb::object outputs = call.add_outputs(code);
    last_gpu_ = gpu_of(call);
    const tl::Workspace workspace = call.workspace(code, on);
    {
      const nb::gil_scoped_release release;
      code.launch(call.arguments(), on, workspace);
      order.hand_back(code);
    }
    return outputs;
  }

  void synchronize(nb::handle stream) const {
    if (stream.is_none() && last_on_host_) return;
    const tl::Stream on = stream.is_none() ? last_stream_ : stream_of(stream);
    const int gpu = stream.is_none() ? last_gpu_ : -1;
    const nb::gil_scoped_release release;
    code_.synchronize(on, gpu);
  }

 private:
  tl::Executable code_;
  std::optional<tl::Program> for_host_;
  std::optional<tl::Executable> interpreter_;
  tl::Stream last_stream_ = nullptr;
  int last_gpu_ = -1;
  bool last_on_host_ = false;
};

class Program : public Executable {
 public:
  Program(const tl::CompiledProgram& compiled, std::optional<tl::Program> for_host)
      : Executable(compiled, std::move(for_host)), compiled_(compiled) {}

  [[nodiscard]] const tl::CompiledProgram& compiled() const { return compiled_; }

 private:
  tl::CompiledProgram compiled_;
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

Program load(nb::handle program, const std::optional<nb::dict>& values, const std::optional<nb::dict>& inputs,
             std::optional<std::string_view> device, const std::string& arch, uint64_t seed, bool tuned) {
  const std::string where = nb::str(program).c_str();
  // A copy keeps the names alive, whatever other threads do to the dictionary.
  nb::dict tensors;
  if (inputs) tensors.update(*inputs);
  const Call call(nb::tuple(), tensors);
  tl::Parameters parameters = parameters_of(values, call);
  // Loading alone must not open a GPU.
  if (const int gpu = gpu_of(call); !arch.empty() || gpu >= 0)
    parameters.set_arch(arch.empty() ? tl::gpu_architecture(gpu) : arch);
  const tl::CompileOptions options{
      .device = choose<tl::Device>("device", device.value_or("gpu"), {"gpu", "sim", "ref"}),
      .arch = arch,
      .seed = seed,
      .poll = handle_signals};
  const nb::gil_scoped_release release;
  const tl::ProgramSource source = tl::find_program(where);
  const tl::Program built = source.build(parameters);
  const tl::CompiledProgram compiled(built, options);
  tl::refuse_unused(where, parameters, compiled.signature());
  const auto for_host = device ? std::nullopt : std::optional(built);
  if (!tuned || options.device != tl::Device::gpu) return {compiled, for_host};
  const tl::TunedProgram loaded = tl::load_tuned(source, parameters, call.arguments(), options);
  if (!loaded.note.empty()) {
    const nb::gil_scoped_acquire acquire;
    PySys_FormatStderr("tlc: %s\n", loaded.note.c_str());
  }
  return {loaded.compiled, for_host};
}

// The GIL guards the members.
class ProgramCache {
 public:
  explicit ProgramCache(nb::handle program)
      : cache_(find(nb::str(program).c_str()), {.poll = handle_signals}) {}

  nb::object get(const nb::dict& parameters, const nb::dict& arguments) {
    return program_for(parameters, Call(nb::tuple(), arguments));
  }

  nb::object launch(const nb::dict& parameters, const nb::dict& arguments) {
    // It also keeps the names and the tensors alive while the GIL is released.
    const nb::dict given;
    for (const auto [name, value] : arguments)
      if (!value.is_none()) given[name] = value;
    tlc::python::StreamOrder order{nb::none()};
    Call call(nb::tuple(), given, &order);
    return nb::cast<Program&>(program_for(parameters, call)).launch(call, order);
  }

  [[nodiscard]] int64_t builds() const { return cache_.builds(); }

 private:
  nb::object program_for(const nb::dict& parameters, const Call& call) {
    std::vector<tl::Setting> settings;
    settings.reserve(parameters.size());
    for (const auto [name, value] : parameters)
      settings.push_back(setting(nb::cast<std::string_view>(name), value));
    const tl::CompiledProgram& compiled = cache_.get(
        settings, call.arguments(), first_on_gpu(call) != nullptr ? tl::Device::gpu : tl::Device::ref);
    nb::object& program = programs_[&compiled];
    if (!program.is_valid()) program = nb::cast(Program(compiled, std::nullopt));
    return program;
  }

  static tl::ProgramSource find(const std::string& where) {
    const nb::gil_scoped_release release;
    return tl::find_program(where);
  }

  static tl::Setting setting(std::string_view name, nb::handle value) {
    if (nb::isinstance<nb::bool_>(value)) return {name, nb::cast<bool>(value)};
    if (nb::isinstance<nb::str>(value)) return {name, nb::cast<std::string_view>(value)};
    if (int64_t integer = 0; PyIndex_Check(value.ptr()) != 0 && nb::try_cast(value, integer))
      return {name, integer};
    if (double real = 0; nb::try_cast(value, real)) return {name, real};
    throw nb::type_error(fmt::format("parameter '{}' is a {}; expected a number, a bool or a str", name,
                                     nb::inst_name(value).c_str())
                             .c_str());
  }

  tl::ProgramCache cache_;
  std::map<const tl::CompiledProgram*, nb::object> programs_;
};

Executable load_bundle(nb::handle bundle) {
  if (!nb::isinstance<nb::bytes>(bundle))
    return Executable(tl::load_bundle(std::string(nb::str(bundle).c_str())));
  const auto contents = nb::borrow<nb::bytes>(bundle);
  return Executable(tl::load_bundle({static_cast<const std::byte*>(contents.data()), contents.size()}));
}

nb::object emit(const Program& program, std::string_view name, const nb::args& positional,
                const nb::kwargs& named) {
  const auto form =
      choose<tl::Form>("form", name, {"tile", "thread", "cuda", "ptx", "cubin", "plan", "bundle"});
  const std::string code = without_gil(positional, named, [&](tl::Arguments all) {
    return name == "bundle" ? program.compiled().bundle(all) : program.compiled().emit(form, all);
  });
  if (name == "cubin" || name == "bundle") return nb::bytes(code.data(), code.size());
  return nb::str(code.data(), code.size());
}

template <typename Entry>
std::vector<std::string> names_of(const std::vector<Entry>& entries) {
  std::vector<std::string> names(entries.size());
  std::ranges::transform(entries, names.begin(), &Entry::name);
  return names;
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

void define_executable(nb::module_& module) {
  nb::class_<Executable>(module, "Executable", "What can be launched: a Program, or a bundle.")
      .def_prop_ro("name", [](const Executable& program) { return program.code().signature().name; })
      .def_prop_ro("tensors", [](const Executable& program) { return program.code().signature().tensors; })
      .def_prop_ro("sizes",
                   [](const Executable& program) { return names_of(program.code().signature().sizes); })
      .def_prop_ro("scalars",
                   [](const Executable& program) { return names_of(program.code().signature().scalars); })
      .def("__call__", &Executable::call, "args"_a, "stream"_a.none() = nb::none(), "kwargs"_a,
           "Launches on tensors, given in order or by name, and on named sizes and scalars. Allocates and "
           "returns the outputs that are left out.")
      .def("synchronize", &Executable::synchronize, "stream"_a.none() = nb::none(),
           "Waits for the stream, by default that of the last call, and raises if a check of the program has "
           "failed.")
      .def(
          "prepare",
          [](const Executable& program, const nb::args& positional, const nb::kwargs& named) {
            without_gil(positional, named, [&](tl::Arguments all) { program.code().prepare(all); });
          },
          "Compiles and loads the code for these arguments, so that a call need not.")
      .def(
          "shapes",
          [](const Executable& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named,
                               [&](tl::Arguments all) { return program.code().shapes(all).tensors; });
          },
          "The shape of every tensor, given some of the arguments.");
}

void define_program(nb::module_& module) {
  nb::class_<Program, Executable>(module, "Program", "A program that is compiled on demand; see tlc.load.")
      .def_prop_ro("diagnostics",
                   [](const Program& program) {
                     std::vector<std::string> texts;
                     for (const tl::Diagnostic& diagnostic : program.compiled().diagnostics())
                       texts.push_back(diagnostic.text);
                     return texts;
                   })
      .def(
          "flops",
          [](const Program& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named,
                               [&](tl::Arguments all) { return program.compiled().flops(all); });
          },
          "The operations of the tile products, or None if they depend on data.")
      .def(
          "expected_ms",
          [](const Program& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named, [&](tl::Arguments all) {
              return tl::total_ms(program.compiled().expected_times(all));
            });
          },
          "The time of a launch by the compiler's cost model.")
      .def(
          "kernels",
          [](const Program& program, const nb::args& positional, const nb::kwargs& named) {
            return without_gil(positional, named,
                               [&](tl::Arguments all) { return program.compiled().kernels(all); });
          },
          "Compiles for these arguments, with no need of a GPU, and describes the kernels.")
      .def("emit", emit, "The code as 'tile', 'thread', 'cuda', 'ptx', 'cubin', 'plan' or 'bundle'.");
}

}  // namespace

NB_MODULE(_core, module) {
  module.doc() = "Tile programs for NVIDIA GPUs.";
  // tlc.torch keeps its programs until the process ends.
  nb::set_leak_warnings(false);
  const nb::exception<tl::Error> error(module, "Error", PyExc_RuntimeError);
  define_records(module);
  define_executable(module);
  define_program(module);
  nb::class_<ProgramCache>(module, "ProgramCache",
                           "Builds a program once for each kind of call that it tells apart, and keeps it.")
      .def(nb::init<nb::handle>(), "program"_a)
      .def("get", &ProgramCache::get, "parameters"_a, "arguments"_a,
           "The Program for a call with these arguments, by name: for gpu if they are CUDA tensors, else for "
           "ref.")
      .def("launch", &ProgramCache::launch, "parameters"_a, "arguments"_a,
           "Calls that Program with them. Arguments that are None are left out.")
      .def_prop_ro("builds", &ProgramCache::builds, "How often the program has been built.");
  module.def(
      "load", load, "program"_a, "parameters"_a.none() = nb::none(), nb::kw_only(),
      "inputs"_a.none() = nb::none(), "device"_a.none() = nb::none(), "arch"_a = "", "seed"_a = 0,
      "tuned"_a = true,
      "Builds a shipped program, file.cpp[:name] or file.mlir. Types and fixed extents that `parameters` "
      "leaves open follow `inputs`: tensors, or (dtype, shape) pairs, by name. Unless `tuned` is false, what "
      "`tlc tune` has stored for their sizes is used. Without a `device`, CUDA tensors run on gpu and others "
      "on ref.");
  module.def("load_bundle", load_bundle, "bundle"_a,
             "Opens an exported program, given its path or its bytes.");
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
