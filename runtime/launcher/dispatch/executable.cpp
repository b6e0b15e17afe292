// The calls that every program has, whether it is compiled here or comes from a bundle.
#include <tl/executable.h>

#include "runtime/launcher/dispatch/dispatcher.h"
#include "runtime/launcher/dispatch/workspace.h"
#include "runtime/launcher/gpu/staging.h"
#include "runtime/launcher/support/fail.h"

namespace tl {
namespace {

using tlc::Launch;
using tlc::Omissions;
namespace gpu = tlc::gpu;

constexpr Omissions kOpenSizes{.sizes = Omissions::Sizes::Unknown};

}  // namespace

std::string_view device_name(Device device) {
  return std::array{"gpu", "sim", "ref"}.at(static_cast<size_t>(device));
}

std::string_view use_name(Use use) {
  return std::array{"input", "output", "inout", "workspace"}.at(static_cast<size_t>(use));
}

const Signature& Executable::signature() const { return dispatcher_->described(); }

Device Executable::device() const { return dispatcher_->device(); }

void Executable::launch(Arguments arguments, Stream stream, const Workspace& workspace) const {
  dispatcher_->launch(arguments, stream, workspace);
}

void Executable::synchronize(Stream stream, int gpu) const {
  if (device() != Device::gpu) return;
  for (CUctx_st* context : dispatcher_->contexts_of(stream, gpu)) {
    const gpu::InContext inside(context);
    gpu::check(gpu::driver().cuStreamSynchronize(stream),
               fmt::format("finish '{}' on the GPU", signature().name));
    gpu::Context::current().raise_failed_check(signature().name, stream);
  }
}

void Executable::run(Arguments arguments) const {
  if (device() != Device::gpu) return launch(arguments);
  const Launch bound = tlc::bind(dispatcher_->signature(), arguments);
  // The copies would hide a fault of the originals.
  tlc::check_memory(dispatcher_->signature(), bound);
  std::ignore = dispatcher_->context_for(bound);
  std::vector<Argument> on_gpu;
  for (const Argument& argument : arguments)
    if (!std::holds_alternative<TensorView>(argument.value)) on_gpu.push_back(argument);
  std::vector<gpu::StagedTensor> staged;
  for (size_t index = 0; index < bound.tensors.size(); ++index) {
    const Signature::TensorEntry& declared = signature().tensors[index];
    const auto& [view, given] = bound.tensors[index];
    if (!given) continue;
    on_gpu.emplace_back(declared.name, view.memory() == Memory::gpu
                                           ? view
                                           : staged.emplace_back(view, declared.use != Use::input).view());
  }
  launch(on_gpu, nullptr, kPooledWorkspace);
  synchronize();
  for (const gpu::StagedTensor& tensor : staged) tensor.copy_back();
}

Shapes Executable::shapes(Arguments arguments, std::optional<int64_t> example_limit) const {
  const Launch launch = tlc::bind(dispatcher_->signature(), arguments,
                                  {.sizes = Omissions::Sizes::Examples, .example_limit = example_limit});
  Shapes shapes;
  for (size_t index = 0; index < launch.sizes.size(); ++index)
    shapes.sizes[signature().sizes[index].name] = launch.sizes[index].value;
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    const std::span<const int64_t> shape = launch.tensors[index].view.shape();
    shapes.tensors[signature().tensors[index].name].assign(shape.begin(), shape.end());
  }
  return shapes;
}

int64_t Executable::workspace_bytes(Arguments arguments) const {
  tlc::Arena arena;
  return tlc::workspace_bytes(dispatcher_->signature(),
                              tlc::bind(dispatcher_->signature(), arguments, kOpenSizes, &arena));
}

void Executable::prepare(Arguments arguments, Coverage coverage) const {
  const Launch launch = tlc::bind(dispatcher_->signature(), arguments, kOpenSizes);
  gpu::Context* context = dispatcher_->context_for(launch);
  if (context != nullptr) context->raise_failed_check(signature().name, std::nullopt);
  dispatcher_->prepare(context, launch, coverage);
}

std::future<void> Executable::prepare_async(Arguments arguments, Coverage coverage) const {
  const Launch launch = tlc::bind(dispatcher_->signature(), arguments, kOpenSizes);
  gpu::Context* context = dispatcher_->context_for(launch);
  return std::async(std::launch::async, [held = dispatcher_, context, launch, coverage]() mutable {
    // The future must not keep the program's code loaded.
    const std::shared_ptr<tlc::Dispatcher> dispatcher = std::move(held);
    if (context != nullptr) context->make_current();
    dispatcher->prepare(context, launch, coverage);
  });
}

bool Executable::is_prepared(Arguments arguments) const {
  tlc::Arena arena;
  const Launch launch = tlc::bind(dispatcher_->signature(), arguments, kOpenSizes, &arena);
  return dispatcher_->is_prepared(dispatcher_->context_for(launch), launch);
}

}  // namespace tl
