// Runs a sketch on a device and on ref, and says how they differ.
#pragma once

#include <tl/runtime.h>

#include "tools/fuzz/coverage.h"
#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

struct Verdict {
  enum class Kind : uint8_t {
    kPassed,
    kInvalid,  // the language or ref refused it: the fault of whoever made the sketch
    kFailed,
  };
  Kind kind = Kind::kPassed;
  std::string message;
  Techniques techniques;
};

// What is held against ref.
struct Subject {
  tl::Device device = tl::Device::sim;
  std::string arch;
  bool to_cubin = false;  // whether NVRTC must accept the code too, which the GPU implies
  bool surveyed = false;  // whether to find out its techniques
  std::function<void(Sketch&)> plant_fault;
};

// Every element of every tensor's memory must be equal, the gaps between strides included.
Verdict examine(const Sketch& sketch, const Subject& subject);

// The first line of a message without its places, names and numbers: what failures of one cause share.
std::string symptom(const Verdict& verdict);

}  // namespace tlc::fuzz
