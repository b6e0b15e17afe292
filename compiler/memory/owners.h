// Which thread touches each element of a shared tile or a tensor. Accesses that agree on that need no
// barrier between them.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// The digits of an element's coordinates that make up its thread's number; null if they do not decide it.
mlir::DenseI64ArrayAttr owners_of(const Access& access);

}  // namespace tlc
