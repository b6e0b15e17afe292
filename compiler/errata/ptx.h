// Reads the PTX that NVRTC wrote, as far as the checks for ptxas's faults need it.
#pragma once

#include "compiler/mlir.h"

namespace tlc::ptx {

// It refers to the text.
struct Instruction {
  SmallVector<StringRef, 1> labels;
  bool is_predicated = false;
  StringRef opcode;
  SmallVector<StringRef, 1> results;   // the first operand's parts, unless that is an address
  SmallVector<StringRef, 3> operands;  // the others, of which an address starts with '['
};

using Function = std::vector<Instruction>;

std::vector<Function> functions_of(StringRef text);

}  // namespace tlc::ptx
