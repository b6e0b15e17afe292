#include "kernels/one_call.h"

#include <fmt/format.h>

namespace tl::kernels {

void launch(const CompiledProgram& program, Arguments arguments, const Where& where) {
  program.launch(arguments, where.stream, where.workspace);
}

std::vector<Argument> with_given(
    std::vector<Argument> arguments,
    std::initializer_list<std::pair<const char*, std::optional<TensorView>>> optional) {
  for (const auto& [name, tensor] : optional)
    if (tensor) arguments.emplace_back(name, *tensor);
  return arguments;
}

int64_t extent_of(const char* program, const char* name, const TensorView& tensor, int rank, int dim) {
  if (tensor.rank() != rank) {
    throw Error(
        fmt::format("{}: tensor '{}' is {}; expected {} dimensions", program, name, tensor.describe(), rank));
  }
  return tensor.shape()[dim];
}

}  // namespace tl::kernels
