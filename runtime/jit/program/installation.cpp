// Asks the dynamic loader where it found the library.
#include "runtime/jit/program/installation.h"

#include <dlfcn.h>

namespace tlc {
namespace {

// Resolved as the library loads, since the name may be relative to a folder that the process then leaves.
const std::filesystem::path kLibraryFile = [] {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&library_file), &library);
  std::error_code ignored;
  return std::filesystem::canonical(library.dli_fname, ignored);
}();

}  // namespace

const std::filesystem::path& library_file() { return kLibraryFile; }

}  // namespace tlc
