// Makes a failing sketch short.
#pragma once

#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// Given valid sketches, finds the first that still fails.
using FindFailing = std::function<std::optional<size_t>(const std::vector<Sketch>&)>;

// Simplifies until no single edit leaves the sketch valid and failing. Tries `batch` edits at once.
Sketch shrink(Sketch sketch, size_t batch, const FindFailing& find_failing);

}  // namespace tlc::fuzz
