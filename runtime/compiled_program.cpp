// Takes a call to the variant that suits it, and from there to its device.
#include <tl/runtime.h>

#include <shared_mutex>

#include "compiler/plan/extract.h"
#include "runtime/compile/flops.h"
#include "runtime/compile/variant.h"
#include "runtime/fail.h"
#include "runtime/gpu/staging.h"
#include "runtime/launch/cpu_launch.h"
#include "runtime/tensor/elements.h"

namespace tl {
namespace {

using tlc::Launch;
using tlc::Omissions;
using tlc::throw_error;
namespace gpu = tlc::gpu;
namespace plan = tlc::plan;

constexpr std::string_view kDefaultTarget = "sm_90a";

Signature describe(const plan::Signature& signature) {
  Signature described{.name = signature.name};
  for (const plan::Tensor& tensor : signature.tensors) {
    described.tensors.push_back(
        {.name = tensor.name, .use = static_cast<Use>(tensor.use), .dtype = tlc::dtype_named(tensor.type)});
    for (const plan::FormulaId extent : tensor.extents)
      described.tensors.back().extents.push_back(signature.describe(extent));
  }
  for (const plan::Size& size : signature.sizes)
    described.sizes.push_back({.name = size.name, .example = size.example});
  for (const plan::Scalar& scalar : signature.scalars) {
    const DType dtype = tlc::dtype_named(scalar.type);
    described.scalars.push_back({.name = scalar.name, .dtype = dtype});
    if (scalar.fallback) described.scalars.back().fallback = tlc::scalar_text(dtype, *scalar.fallback);
  }
  return described;
}

// The GPU to open if the thread has no current context.
int preferred_gpu(const Launch& launch) {
  for (const tlc::LaunchTensor& tensor : launch.tensors)
    if (tensor.view.gpu() >= 0) return tensor.view.gpu();
  return 0;
}

}  // namespace

class CompiledProgram::State {
 public:
  State(const Program& program, CompileOptions options)
      : program_(program),
        options_(std::move(options)),
        source_(program),
        signature_(source_.take(plan::extract_signature(source_.program()))),
        described_(describe(signature_)) {
    if (!options_.arch.empty() && tlc::find_target(options_.arch) == nullptr) {
      throw_error("there is no architecture '{}'; tlc compiles for {}", options_.arch,
                  fmt::join(architectures(), ", "));
    }
  }

 private:
  friend CompiledProgram;

  tlc::Variant* find_variant(const tlc::Specialization& specialization) {
    const std::shared_lock lock(variants_mutex_);
    for (const auto& variant : variants_)
      if (variant->suits(specialization)) return variant.get();
    return nullptr;
  }

  tlc::Variant& variant(const Launch& launch, std::string_view fallback_target = kDefaultTarget) {
    const tlc::Specialization specialization(options_.arch.empty() ? fallback_target : options_.arch, launch);
    if (tlc::Variant* found = find_variant(specialization)) return *found;
    const std::scoped_lock compiling(compile_mutex_);
    if (tlc::Variant* found = find_variant(specialization)) return *found;
    auto compiled = std::make_unique<tlc::Variant>(program_, specialization);
    const std::scoped_lock lock(variants_mutex_);
    return *variants_.emplace_back(std::move(compiled));
  }

  tlc::Variant& variant(Arguments arguments) {
    return variant(tlc::bind(signature_, arguments, {.sizes = Omissions::Sizes::Unknown}));
  }

  Launch bind(Arguments arguments) const {
    Launch launch = tlc::bind(signature_, arguments);
    tlc::check_memory(signature_, launch);
    return launch;
  }

  void check_placement(const Launch& launch, Memory memory, int ordinal) const {
    for (auto [declared, tensor] : llvm::zip(signature_.tensors, launch.tensors)) {
      if (!tensor.given || tensor.view.elements() == 0) continue;
      if (tensor.view.memory() != memory) {
        throw_error("{}: tensor '{}' is in {} memory; device {} expects {} memory", signature_.name,
                    declared.name, memory == Memory::gpu ? "host" : "GPU", device_name(options_.device),
                    memory == Memory::gpu ? "GPU" : "host");
      }
      if (tensor.view.gpu() >= 0 && tensor.view.gpu() != ordinal) {
        throw_error("{}: tensor '{}' is on GPU {}; expected GPU {}, the current one", signature_.name,
                    declared.name, tensor.view.gpu(), ordinal);
      }
    }
  }

  void launch_on_gpu(Launch& launch, Stream stream) {
    gpu::Context& context = gpu::Context::current(preferred_gpu(launch));
    check_placement(launch, Memory::gpu, context.ordinal());
    report_failed_check();
    variant(launch, context.target().name).loaded(context).launch(launch, stream);
  }

  void launch_on_cpu(Launch& launch) {
    check_placement(launch, Memory::host, -1);
    std::string printed;
    try {
      if (options_.device == Device::ref) {
        const auto lock = source_.lock();
        tlc::launch_on_ref(source_.program(), signature_, launch, printed);
      } else {
        tlc::Variant& chosen = variant(launch);
        const auto lock = chosen.lowered().lock();
        tlc::launch_on_sim(chosen.lowered().program(), chosen.plan(), launch, options_.seed, printed);
      }
    } catch (const Error&) {
      // What a program printed before its fault is the best clue to it.
      print(printed);
      throw;
    }
    print(printed);
  }

  void print(std::string_view text) const {
    if (text.empty()) return;
    if (options_.print) {
      options_.print(text);
    } else {
      std::fwrite(text.data(), 1, text.size(), stdout);
      std::fflush(stdout);
    }
  }

  void report_failed_check() {
    const std::shared_lock lock(variants_mutex_);
    for (const auto& variant : variants_) variant->report_failed_check();
  }

  const Program program_;
  const CompileOptions options_;
  tlc::ParsedModule source_;
  const plan::Signature signature_;
  const Signature described_;

  std::mutex compile_mutex_;
  std::shared_mutex variants_mutex_;
  std::vector<std::unique_ptr<tlc::Variant>> variants_;
};

std::string_view device_name(Device device) {
  return std::array{"gpu", "sim", "ref"}.at(static_cast<size_t>(device));
}

std::string_view use_name(Use use) {
  return std::array{"input", "output", "inout", "workspace"}.at(static_cast<size_t>(use));
}

CompiledProgram::CompiledProgram(const Program& program, CompileOptions options)
    : state_(std::make_shared<State>(program, std::move(options))) {}

const Signature& CompiledProgram::signature() const { return state_->described_; }

Device CompiledProgram::device() const { return state_->options_.device; }

void CompiledProgram::launch(Arguments arguments, Stream stream) const {
  Launch launch = state_->bind(arguments);
  if (device() == Device::gpu) {
    state_->launch_on_gpu(launch, stream);
  } else {
    state_->launch_on_cpu(launch);
  }
}

void CompiledProgram::synchronize(Stream stream) const {
  if (device() != Device::gpu) return;
  gpu::Context::current();
  gpu::check(gpu::driver().cuStreamSynchronize(stream),
             fmt::format("finish '{}' on the GPU", signature().name));
  state_->report_failed_check();
}

void CompiledProgram::run(Arguments arguments) const {
  if (device() != Device::gpu) {
    launch(arguments);
    return;
  }
  Launch launch = state_->bind(arguments);
  gpu::Context::current(preferred_gpu(launch));
  std::vector<gpu::StagedTensor> staged;
  for (auto [declared, tensor] : llvm::zip(signature().tensors, launch.tensors)) {
    if (tensor.given && tensor.view.memory() == Memory::host)
      tensor.view = staged.emplace_back(tensor.view, declared.use != Use::input).view();
  }
  state_->launch_on_gpu(launch, nullptr);
  synchronize();
  for (const gpu::StagedTensor& tensor : staged) tensor.copy_back();
}

Shapes CompiledProgram::shapes(Arguments arguments, std::optional<int64_t> example_limit) const {
  const Launch launch = tlc::bind(state_->signature_, arguments,
                                  {.sizes = Omissions::Sizes::Examples, .example_limit = example_limit});
  Shapes shapes;
  for (auto [declared, size] : llvm::zip(signature().sizes, launch.sizes))
    shapes.sizes[declared.name] = size.value;
  for (auto [declared, tensor] : llvm::zip(signature().tensors, launch.tensors))
    shapes.tensors[declared.name].assign(tensor.view.shape().begin(), tensor.view.shape().end());
  return shapes;
}

std::optional<double> CompiledProgram::flops(Arguments arguments) const {
  const Launch launch = tlc::bind(state_->signature_, arguments, {.sizes = Omissions::Sizes::Examples});
  const auto lock = state_->source_.lock();
  return tlc::count_flops(state_->source_.program(), launch);
}

std::string CompiledProgram::emit(Form form, Arguments arguments) const {
  switch (form) {
    case Form::tile: return state_->program_.tile_ir;
    case Form::thread: return state_->variant(arguments).thread_ir();
    case Form::cuda: return state_->variant(arguments).cuda();
    case Form::ptx: return state_->variant(arguments).binary().ptx;
    default: return state_->variant(arguments).binary().cubin;
  }
}

std::vector<KernelInfo> CompiledProgram::kernels(Arguments arguments) const {
  return state_->variant(arguments).binary().kernels;
}

std::vector<Diagnostic> CompiledProgram::diagnostics() const {
  std::vector<Diagnostic> all;
  std::set<std::string> seen;
  const auto add = [&](const std::vector<Diagnostic>& diagnostics) {
    for (const Diagnostic& diagnostic : diagnostics)
      if (seen.insert(diagnostic.text).second) all.push_back(diagnostic);
  };
  add(state_->source_.diagnostics());
  const std::shared_lock lock(state_->variants_mutex_);
  for (const auto& variant : state_->variants_) add(variant->diagnostics());
  return all;
}

}  // namespace tl
