// Whether a sketch has an answer, exact or bounded, that the compiler has no excuse not to give. The
// generator and the shrinker both propose, and this decides.
#pragma once

#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// If nothing unwritten is read and every value is a whole number that its type holds exactly, whatever the
// order of sums: about how many element operations a launch does. A sketch that rounds may have any values.
std::optional<int64_t> exact_work(const Sketch& sketch);

// Whether shared memory and registers suffice with room to spare, under the worst layouts.
bool fits_hardware(const Sketch& sketch);

// Whether parallel loops are free of races, and explicit schedules keep every dependence.
bool is_ordered(const Sketch& sketch);

inline bool is_valid(const Sketch& sketch) {
  return exact_work(sketch) && fits_hardware(sketch) && is_ordered(sketch);
}

// Whether a product's types and shapes are those of the tensor cores.
bool suits_tensor_cores(const Sketch& sketch, const Statement& gemm);

}  // namespace tlc::fuzz
