// What the one-call functions are made of: each program is built once, and kept for the life of the process.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "tl/kernels/common.h"

namespace tl::kernels {

// The program that `build` makes of `settings`. It is a lambda that captures nothing, so the settings are
// all that the program can depend on.
template <class Build, class... Settings>
  requires std::is_empty_v<Build>
const CompiledProgram& program_for(const Where& where, Build build, const Settings&... settings) {
  static std::mutex mutex;
  // Never destroyed, since the driver may be gone by then.
  static auto& programs = *new std::map<std::tuple<Device, Settings...>, CompiledProgram>;
  const std::tuple key(where.device, settings...);
  const std::scoped_lock lock(mutex);
  if (const auto found = programs.find(key); found != programs.end()) return found->second;
  return programs.try_emplace(key, build(settings...), CompileOptions{.device = where.device}).first->second;
}

void launch(const CompiledProgram& program, Arguments arguments, const Where& where);

// The arguments, and those of the optional tensors that are given.
std::vector<Argument> with_given(
    std::vector<Argument> arguments,
    std::initializer_list<std::pair<const char*, std::optional<TensorView>>> optional);

// Dimension `dim` of a tensor that must have `rank` of them. The error names the program and the tensor.
int64_t extent_of(const char* program, const char* name, const TensorView& tensor, int rank, int dim);

}  // namespace tl::kernels
