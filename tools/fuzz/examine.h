// Runs a sketch on a device and on ref, and says how they differ.
#pragma once

#include <tl/runtime.h>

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
};

// Every element of every tensor's memory must be equal, the gaps between strides included. `arch` may be
// empty. With `tamper`, the device runs the sketch as that function changes it, which plants a fault.
Verdict examine(const Sketch& sketch, tl::Device device, const std::string& arch = "",
                const std::function<void(Sketch&)>& tamper = {});

// The first line of a message without its places, names and numbers: what failures of one cause share.
std::string symptom(const Verdict& verdict);

}  // namespace tlc::fuzz
