// A finished program: what the language makes and the runtime compiles.
#pragma once

#include <string>

namespace tl {

struct Program {
  // A module with one tl.program, as text with source locations.
  std::string tile_ir;
  // The file that the text came from, for messages about the text itself.
  std::string origin = "<tile IR>";
};

}  // namespace tl
