// Writes a C header that holds a bundle and has typed functions to load and launch it.
#pragma once

#include <tl/executable.h>

namespace tlc::cli {

// The functions' names start with `prefix`, or else with the program's name.
std::string c_header(const tl::Signature& signature, std::string_view bundle, const std::string& prefix);

}  // namespace tlc::cli
