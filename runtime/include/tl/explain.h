// What the compiler makes of a program: the facts behind `tlc explain`.
#pragma once

#include <tl/runtime.h>

namespace tl {

// Source files beyond this size are named and not quoted.
inline constexpr int64_t kMaxQuotedSourceBytes = int64_t{2} << 20;

// Compiles the program for these arguments, as CompiledProgram::emit would, and describes the result in JSON.
// Needs no GPU.
std::string explain(const Program& program, Arguments arguments = {}, std::string_view arch = "sm_90a");

}  // namespace tl
