// Hands a checked launch to the devices that run on the CPU.
#include "runtime/cpu/launch/cpu_launch.h"

#include <deque>

#include "compiler/target/target.h"
#include "runtime/cpu/ref/interpreter.h"
#include "runtime/cpu/sim/simulator.h"
#include "runtime/launcher/binding/specialization.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc {
namespace {

std::vector<tl::HostTensor> provide_workspaces(Launch& launch) {
  std::vector<tl::HostTensor> workspaces;
  for (LaunchTensor& tensor : launch.tensors) {
    if (tensor.given) continue;
    const std::span<const int64_t> shape = tensor.view.shape();
    tensor.view = workspaces.emplace_back(tensor.view.dtype(), std::vector(shape.begin(), shape.end()));
  }
  return workspaces;
}

BoundTensor bound_tensor(const plan::Tensor& declared, const tl::TensorView& view) {
  BoundTensor tensor{.name = declared.name,
                     .data = static_cast<std::byte*>(view.data()),
                     .element_bytes = tl::dtype_bytes(view.dtype()),
                     .shape = {view.shape().begin(), view.shape().end()},
                     .strides = {view.strides().begin(), view.strides().end()},
                     .writable = declared.use != plan::Use::Input,
                     .initialized = declared.use == plan::Use::Input || declared.use == plan::Use::InOut};
  // As on the GPU, a tensor map gets a legal stride for a dimension that has a single index.
  const int contiguous = facts_of(view).contiguous_dim;
  for (int dim = 0; dim < view.rank(); ++dim)
    if (tensor.shape[dim] == 1 && dim != contiguous)
      tensor.strides[dim] = kVectorBytes / tensor.element_bytes;
  return tensor;
}

ScalarValue scalar_value(std::string_view type, int64_t bits) {
  const tl::DType dtype = dtype_named(type);
  if (is_float(dtype)) return static_cast<float>(decode_element(dtype, bits));
  const int width = dtype == tl::boolean ? 1 : 8 * tl::dtype_bytes(dtype);
  return is_signed_integer(dtype) ? plan::sign_extend(bits, width)
                                  : static_cast<int64_t>(plan::zero_extend(bits, width));
}

// A counter, the status word or the failure mark.
template <typename Bits>
struct Word {
  explicit Word(std::string name)
      : tensor{.name = std::move(name),
               .data = reinterpret_cast<std::byte*>(&value),
               .element_bytes = sizeof value,
               .shape = {1},
               .strides = {1},
               .writable = true,
               .initialized = true} {}
  Word(const Word&) = delete;
  Word& operator=(const Word&) = delete;
  ~Word() = default;

  Bits value = 0;
  BoundTensor tensor;
};

// Gives the code of a check that has failed, or 0.
uint32_t simulate(thread::KernelOp op, const plan::Kernel& kernel, std::span<const BoundTensor> tensors,
                  std::span<const plan::Number> numbers, const Word<uint64_t>& mark, uint64_t seed,
                  cpu::Console& console) {
  using Kind = plan::Argument::Kind;
  Word<uint32_t> status("status word");
  std::deque<Word<uint32_t>> counters;
  std::vector<KernelArgument> arguments;
  for (const plan::Argument& argument : kernel.arguments) {
    switch (argument.kind) {
      case Kind::Value:
        arguments.emplace_back(scalar_value(argument.type, numbers[argument.index].value));
        break;
      case Kind::Address: arguments.emplace_back(&tensors[argument.index]); break;
      case Kind::Counter: arguments.emplace_back(&counters.emplace_back("counter").tensor); break;
      case Kind::Status: arguments.emplace_back(&status.tensor); break;
      case Kind::FailureMark: arguments.emplace_back(&mark.tensor); break;
      case Kind::CallNumber: arguments.emplace_back(ScalarValue(int64_t{1})); break;
      case Kind::TensorMap:
      case Kind::ClippedMap:
        arguments.emplace_back(
            TensorMapArgument{.tensor = &tensors[argument.index],
                              .dims = argument.dims,
                              .box = argument.box,
                              .swizzle = argument.swizzle,
                              .clipped_dim = argument.kind == Kind::ClippedMap ? argument.clip.dim : -1,
                              .start = numbers[argument.clip.start].value,
                              .extent = numbers[argument.clip.extent].value});
        break;
    }
  }
  sim::run(op, numbers[kernel.blocks].value, arguments, seed, console);
  // On the GPU the stream's next launch would start from this value.
  for (const Word<uint32_t>& counter : counters) {
    if (counter.value != 0) {
      throw_error("{}internal error: kernel '{}' left its work-queue counter at {}, not 0",
                  error_at(kernel.location), kernel.name, counter.value);
    }
  }
  return status.value;
}

}  // namespace

void launch_on_ref(tile::ProgramOp program, const plan::Signature& signature, Launch& launch,
                   cpu::Console& console) {
  const std::vector<tl::HostTensor> workspaces = provide_workspaces(launch);
  Bindings bindings;
  for (auto [declared, tensor] : llvm::zip(signature.tensors, launch.tensors))
    bindings.tensors.emplace(declared.name, bound_tensor(declared, tensor.view));
  for (auto [declared, size] : llvm::zip(signature.sizes, launch.sizes))
    bindings.scalars.emplace(declared.name, size.value);
  for (auto [declared, scalar] : llvm::zip(signature.scalars, launch.scalars))
    bindings.scalars.emplace(declared.name, scalar_value(declared.type, scalar.value));
  ref::run(program, bindings, console);
}

void launch_on_sim(tile::ProgramOp program, const plan::Plan& plan, Launch launch, uint64_t seed,
                   cpu::Console& console) {
  add_scratch(plan, launch);
  const plan::Numbers numbers = evaluate_plan(plan, launch, sim::kMultiprocessors);
  const std::vector<tl::HostTensor> workspaces = provide_workspaces(launch);
  std::vector<BoundTensor> tensors;
  for (auto [declared, tensor] : llvm::zip(plan.signature.tensors, launch.tensors))
    tensors.push_back(bound_tensor(declared, tensor.view));
  Word<uint64_t> mark("failure mark");
  // As on the GPU, the kernels after a failed check are launched, and must find the mark.
  std::optional<std::string> failure;
  for (auto [op, kernel] : llvm::zip(program.getBody()->getOps<thread::KernelOp>(), plan.kernels)) {
    if (numbers[kernel.blocks].value <= 0) continue;
    if (const uint32_t code = simulate(op, kernel, tensors, numbers, mark, seed, console))
      failure = check_message(kernel, code);
    // The simulator tracks what has been written within one kernel only.
    for (BoundTensor& tensor : tensors) tensor.initialized = true;
  }
  if (failure) throw tl::Error(*failure);
}

}  // namespace tlc
