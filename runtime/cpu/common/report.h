// Messages about a running program, at the user's lines.
#pragma once

#include "compiler/mlir.h"

namespace tlc::cpu {

// "file:line".
std::string line_of(Operation* op);

// "file:line: error: message".
std::string error_text(Operation* op, const std::string& message);

// Throws tl::Error. The second form adds a note at the other side of a conflict.
[[noreturn]] void fail(Operation* op, const std::string& message);
[[noreturn]] void fail(Operation* op, const std::string& message, Operation* other, const std::string& note);

}  // namespace tlc::cpu
