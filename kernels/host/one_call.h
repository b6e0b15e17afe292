// What the one-call functions are made of: each program is built once, and kept for the life of the process.
#pragma once

#include "tl/kernels/common.h"
#include "tl/program_cache.h"

namespace tl::kernels {

// Launches the shipped program of that name, as its parameters make it of these settings and arguments.
void launch(std::string_view program, SettingList settings, Arguments arguments, const Where& where);

// The arguments of a call, on the stack, since to allocate would take as long as to find the program.
class ArgumentList {
 public:
  // These, and those of the optional tensors that are given.
  ArgumentList(Arguments arguments,
               std::initializer_list<std::pair<const char*, const std::optional<TensorView>&>> optional);

  void add(const Argument& argument);
  operator Arguments() const { return std::span<const Argument>(items_.data(), size_); }

 private:
  union {
    std::array<Argument, 40> items_;
  };
  size_t size_ = 0;
};

// For a tensor whose extents the program is built for. The error names the program and the tensor.
void demand_rank(const char* program, std::string_view name, const TensorView& tensor, int rank);

}  // namespace tl::kernels
