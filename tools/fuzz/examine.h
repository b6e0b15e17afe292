// Runs a sketch on a device and on ref, and says how they differ.
#pragma once

#include <tl/runtime.h>

#include "tools/fuzz/coverage.h"
#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// How much the bounds of a sketch that rounds say: the share of each kind among the elements that it writes.
struct Tightness {
  double single = 0;  // one number or infinity is right
  double nan = 0;     // only NaN is
  double narrow = 0;  // finite, and within 1% or within the subnormals
  double wide = 0;

  Tightness& operator+=(const Tightness& other);
  [[nodiscard]] double total() const { return single + nan + narrow + wide; }
  // Scaled to a total of 1, unless it is 0.
  [[nodiscard]] Tightness normalized() const;
};

struct Verdict {
  enum class Kind : uint8_t {
    kPassed,
    kInvalid,  // the language or ref refused it, or ref left its bounds: the fault of whoever made the sketch
    kFailed,
  };
  Kind kind = Kind::kPassed;
  std::string message;
  Techniques techniques;
  Tightness tightness;
};

// What is held against ref.
struct Subject {
  tl::Device device = tl::Device::sim;
  std::string arch;
  bool to_cubin = false;  // whether NVRTC must accept the code too, which the GPU implies
  bool surveyed = false;  // whether to find out its techniques
  std::function<void(Sketch&)> plant_fault;
};

// Every element of every tensor's memory must be equal, the gaps between strides included. If the sketch
// rounds, what it writes must instead lie within its bounds, on both devices.
Verdict examine(const Sketch& sketch, const Subject& subject);

// What the tensors hold before the launch, by name.
std::map<std::string, tl::HostTensor> initial_tensors(const Sketch& sketch);

// The first line of a message without its places, names and numbers: what failures of one cause share.
std::string symptom(const Verdict& verdict);

}  // namespace tlc::fuzz
