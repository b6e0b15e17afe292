// Runs a sketch on its data with an enclosure for each element, which holds whatever a device may give.
#pragma once

#include "tools/fuzz/enclosure.h"
#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// The elements of each tensor, in row-major order.
using Contents = std::map<int64_t, std::vector<double>>;
// The same, with nothing for an element that keeps its value.
using Bounds = std::map<int64_t, std::vector<std::optional<Enclosure>>>;

// Of the tensors that a launch writes. They allow anything if a rounding decides where it writes, or how long
// a loop runs.
Bounds bounds_after(const Sketch& sketch, const Contents& before);

}  // namespace tlc::fuzz
