// Makes the stand-in driver do what the kernels of host::chain do, with the parameters that they are given.
#include <algorithm>
#include <atomic>

#include "compiler/plan/plan.h"
#include "tests/runtime/driver/fake/driver.h"
#include "tests/runtime/embedding/host.h"

namespace {

namespace plan = tlc::plan;

struct Parameters {
  std::array<int32_t*, 3> tensors{};  // x, the workspace and y
  int32_t shift = 0;
  uint32_t* counter = nullptr;
  uint32_t* status = nullptr;
  uint64_t* failure_mark = nullptr;
  uint64_t call_number = 0;

  Parameters(const plan::Kernel& kernel, void** values) {
    for (const plan::Argument& argument : kernel.arguments) {
      void* value = *values++;
      switch (argument.kind) {
        case plan::Argument::Kind::Address:
          tensors.at(argument.index) = *static_cast<int32_t**>(value);
          break;
        case plan::Argument::Kind::Counter: counter = *static_cast<uint32_t**>(value); break;
        case plan::Argument::Kind::Status: status = *static_cast<uint32_t**>(value); break;
        case plan::Argument::Kind::FailureMark: failure_mark = *static_cast<uint64_t**>(value); break;
        case plan::Argument::Kind::CallNumber: call_number = *static_cast<uint64_t*>(value); break;
        default: shift = *static_cast<int32_t*>(value);
      }
    }
  }
};

// ThreadSanitizer has no business with what stands for the GPU.
[[gnu::no_sanitize("thread")]] void run(const Parameters& given, bool is_first) {
  int32_t* const* tensors = given.tensors.data();
  if (is_first) {
    if (*given.counter != 0) ADD_FAILURE() << "the counter does not start at 0";
    if (tensors[0][0] < 0) {
      *given.failure_mark = given.call_number;
      std::atomic_ref(*given.status) = 1;
      return;
    }
    for (int index = 0; index < host::kElements; ++index) tensors[1][index] = 2 * tensors[0][index];
  } else if (*given.failure_mark != given.call_number) {
    for (int index = 0; index < host::kElements; ++index) tensors[2][index] = tensors[1][index] + given.shift;
  }
}

}  // namespace

void host::set_up_driver() {
  // Variants that differ in alignment take the same parameters.
  static const plan::Plan kPlan =
      plan::plan_from_json(tl::CompiledProgram(chain(), {.cache = {.enabled = false}}).emit(tl::Form::plan));
  fake::reset();
  fake::gpu().kernel = [](const std::string& name, const CUlaunchConfig& config, void** values) {
    const bool is_first = name == kPlan.kernels[0].name;
    fake::enqueue(config.hStream, [given = Parameters(kPlan.kernels[is_first ? 0 : 1], values), is_first] {
      run(given, is_first);
    });
  };
}
