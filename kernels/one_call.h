// What the one-call functions are made of: each program is built once, and kept for the life of the process.
#pragma once

#include "tl/kernels/common.h"
#include "tl/program_cache.h"

namespace tl::kernels {

// Launches the shipped program of that name, as its parameters make it of these settings and arguments.
void launch(std::string_view program, SettingList settings, Arguments arguments, const Where& where);

// The arguments, and those of the optional tensors that are given.
std::vector<Argument> with_given(
    Arguments arguments,
    std::initializer_list<std::pair<const char*, const std::optional<TensorView>&>> optional);

// For a tensor whose extents the program is built for. The error names the program and the tensor.
void demand_rank(const char* program, std::string_view name, const TensorView& tensor, int rank);

}  // namespace tl::kernels
