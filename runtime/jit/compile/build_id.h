// Tells one build of a library from another.
#pragma once

#include <string>

namespace tlc {

// The linker's hash of the loaded object that holds `address`, in hexadecimal. Empty if it has none. It is
// read from memory, so it stays right when the file is replaced.
std::string build_id(const void* address);

}  // namespace tlc
