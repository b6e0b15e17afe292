// Random valid programs.
#pragma once

#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// Even seeds have the shapes and types of the tensor cores, and odd seeds any.
Sketch generate(uint64_t seed);

}  // namespace tlc::fuzz
