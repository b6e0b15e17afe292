// Checks where a launch's tensors are, and finds its code among that which is loaded.
#include "runtime/launcher/dispatch/dispatcher.h"

#include <algorithm>

#include "runtime/launcher/dispatch/workspace.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc {
namespace {

tl::Signature describe(const plan::Signature& signature) {
  tl::Signature described{.name = signature.name};
  for (const plan::Tensor& tensor : signature.tensors) {
    described.tensors.push_back(
        {.name = tensor.name, .use = static_cast<tl::Use>(tensor.use), .dtype = dtype_named(tensor.type)});
    for (const plan::FormulaId extent : tensor.extents)
      described.tensors.back().extents.push_back(signature.describe(extent));
  }
  for (const plan::Size& size : signature.sizes)
    described.sizes.push_back({.name = size.name, .example = size.example});
  for (const plan::Scalar& scalar : signature.scalars) {
    const tl::DType dtype = dtype_named(scalar.type);
    described.scalars.push_back({.name = scalar.name, .dtype = dtype});
    if (scalar.fallback) described.scalars.back().fallback = scalar_text(dtype, *scalar.fallback);
  }
  return described;
}

}  // namespace

Dispatcher::Dispatcher(plan::Signature signature, tl::Device device)
    : signature_(std::move(signature)), described_(describe(signature_)), device_(device) {}

gpu::Context* Dispatcher::context_for(const Launch& launch) const {
  if (device_ != tl::Device::gpu) return nullptr;
  for (const LaunchTensor& tensor : launch.tensors)
    if (tensor.view.gpu() >= 0) return &gpu::Context::current(tensor.view.gpu());
  return &gpu::Context::current();
}

std::vector<CUcontext> Dispatcher::contexts_of(tl::Stream stream, int ordinal) const {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    CUcontext owner = nullptr;
    gpu::check(gpu::driver().cuStreamGetCtx(stream, &owner), "find the context of the stream");
    return {owner};
  }
  std::vector<CUcontext> used;
  for (const gpu::LoadedPlan& code : loaded_) {
    const gpu::Context& context = code.context();
    if (ordinal >= 0 && context.ordinal() != ordinal) continue;
    if (context.is_current()) return {context.handle()};
    if (context.is_alive() && std::ranges::count(used, context.handle()) == 0)
      used.push_back(context.handle());
  }
  if (used.empty() && ordinal < 0) used.push_back(gpu::Context::current().handle());
  return used;
}

void Dispatcher::launch(tl::Arguments arguments, tl::Stream stream, const tl::Workspace& workspace) {
  const bool on_gpu = device_ == tl::Device::gpu;
  std::unique_lock last(last_mutex_, std::defer_lock);
  // Code that has been loaded since may suit the launch better.
  const auto newest = loaded_.begin();
  if (on_gpu && last.try_lock() && newest == newest_at_last_ && last_.has(arguments, workspace) &&
      last_.code().context().is_current()) {
    changes_in_a_row_ = 0;
    last_.code().context().raise_failed_check(signature_.name, stream);
    return last_.code().enqueue(last_.commands(), stream);
  }

  Arena arena;
  Launch launch = bind(signature_, arguments, {}, &arena);
  if (workspace.data != nullptr || (on_gpu && !workspace.from_pool))
    place_workspaces(signature_, launch, workspace, memory());
  check_memory(signature_, launch);
  gpu::Context* context = context_for(launch);
  check_placement(launch, on_gpu ? context->ordinal() : -1);
  if (!on_gpu) return launch_on_cpu(launch);
  context->raise_failed_check(signature_.name, stream);
  // Empty tensors would call for a variant of their own.
  if (launch.idle) return;

  gpu::LoadedPlan* found = find_loaded(*context, launch);
  gpu::LoadedPlan& code = found != nullptr ? *found : on_miss(*context, launch);
  add_scratch(code.plan(), launch);
  const std::vector<std::shared_ptr<void>> pooled = allocate_workspaces(launch, context->ordinal(), stream);
  gpu::Commands commands = code.commands(launch);
  // Launches that keep changing are remembered only now and then.
  constexpr unsigned kPatience = 8;
  if (last) ++changes_in_a_row_;
  if (last && pooled.empty() && (changes_in_a_row_ < kPatience || changes_in_a_row_ % kPatience == 0)) {
    last_.remember(arguments, workspace, code, commands);
    newest_at_last_ = newest;
  }
  code.enqueue(commands, stream);
}

void Dispatcher::check_placement(const Launch& launch, int ordinal) const {
  const bool on_gpu = device_ == tl::Device::gpu;
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    const tl::TensorView& view = launch.tensors[index].view;
    const bool in_place = view.memory() == memory() && (view.gpu() < 0 || view.gpu() == ordinal);
    if (in_place || !launch.tensors[index].given || view.elements() == 0) continue;
    const std::string& name = signature_.tensors[index].name;
    if (view.memory() != memory()) {
      throw_error("{}: tensor '{}' is in {} memory; device {} expects {} memory", signature_.name, name,
                  on_gpu ? "host" : "GPU", tl::device_name(device_), on_gpu ? "GPU" : "host");
    }
    throw_error("{}: tensor '{}' is on GPU {}; expected GPU {}, the current one", signature_.name, name,
                view.gpu(), ordinal);
  }
}

bool Dispatcher::is_prepared(const gpu::Context* context, const Launch& launch) const {
  return find_loaded(*context, launch) != nullptr;
}

gpu::LoadedPlan* Dispatcher::find_loaded(const gpu::Context& context, const Launch& launch) const {
  const Specialization wanted("", launch);
  return loaded_.find(
      [&](const gpu::LoadedPlan& code) { return &code.context() == &context && wanted.gives(code.plan()); });
}

gpu::LoadedPlan* Dispatcher::closest_loaded(const gpu::Context& context, const Launch& launch) const {
  const Specialization wanted("", launch);
  gpu::LoadedPlan* closest = nullptr;
  std::optional<int> best;
  for (gpu::LoadedPlan& code : loaded_) {
    if (&code.context() != &context) continue;
    if (const std::optional<int> fitness = wanted.fitness(code.plan()); fitness > best)
      std::tie(closest, best) = std::pair(&code, fitness);
  }
  return closest;
}

gpu::LoadedPlan& Dispatcher::load(gpu::Context& context, const SharedBinary& binary) {
  return loaded_.find_or_add(
      [&](const gpu::LoadedPlan& code) {
        return &code.context() == &context && &code.plan() == &binary->plan;
      },
      [&] { return gpu::LoadedPlan(context, binary); });
}

std::string Dispatcher::describe_layouts(const Launch& launch) const {
  const Specialization wanted("", launch);
  std::vector<std::string> differences;
  if (wanted.wide) differences.emplace_back("a size exceeds 2^28");
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    const tl::TensorView& view = launch.tensors[index].view;
    const plan::Facts facts = wanted.facts[index];
    if (facts.contiguous_dim == view.rank() - 1 && facts.alignment == kVectorBytes) continue;
    differences.push_back(fmt::format("'{}' is {} with strides [{}], aligned to {} bytes",
                                      signature_.tensors[index].name, view.describe(),
                                      fmt::join(view.strides(), ", "), facts.alignment));
  }
  return differences.empty() ? "all are row-major and aligned" : fmt::to_string(fmt::join(differences, "; "));
}

}  // namespace tlc
