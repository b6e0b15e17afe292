// Takes thread IR through the emitter and NVRTC.
#pragma once

#include "compiler/emit/source_lines.h"
#include "runtime/jit/compile/module.h"
#include "runtime/launcher/binding/binary.h"

namespace tlc {

struct MachineCode {
  Listing cuda;
  Binary binary;
};

// It holds the module's lock, except while NVRTC runs.
MachineCode compile_threads(ParsedModule& lowered, const plan::Plan& plan);

}  // namespace tlc
