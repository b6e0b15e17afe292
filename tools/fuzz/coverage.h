// Which of the compiler's techniques a program brings into play.
#pragma once

#include <tl/runtime.h>

#include <bitset>

namespace tlc::fuzz {

// A bit for each entry of `technique_names`.
using Techniques = std::bitset<64>;

std::vector<std::string_view> technique_names();

// Compiles the program for a launch, and watches what each pass does.
Techniques survey(const tl::Program& program, tl::Arguments arguments, std::string_view arch);

}  // namespace tlc::fuzz
