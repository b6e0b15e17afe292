// Random valid programs.
#pragma once

#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// Whether a seed's program rounds: two in five do.
inline bool rounds(uint64_t seed) { return seed % 5 == 1 || seed % 5 == 2; }

// Even seeds have the shapes and types of the tensor cores, and odd seeds any. Multiples of 4 are built
// around an idiom.
Sketch generate(uint64_t seed, const Target& target = targets().front());

}  // namespace tlc::fuzz
