// The compiler's own choices as a space, for a program that declares none. An axis is named for a kernel and
// one of its options, as "kernel1.threads" is, and "auto" leaves the choice to the compiler.
#pragma once

#include <tl/tuning.h>

namespace tlc::tune {

// The options that the kernel of that index leaves open, and that may matter to it.
std::vector<tl::Parameters::Axis> open_choices(const tl::Program& program, size_t kernel);
// The program with values for its declared candidates, or else for the compiler's choices. Throws for a
// choice that is not open.
tl::Program build_with(const tl::ProgramSource& source, const tl::Parameters& parameters,
                       const tl::Settings& settings, bool are_declared);

}  // namespace tlc::tune
