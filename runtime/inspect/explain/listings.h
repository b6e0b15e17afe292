// Turns IR and PTX into listings whose lines know their source lines.
#pragma once

#include "runtime/inspect/explain/sources.h"

namespace tlc::explain {

Listing list_ir(Operation* op);
// Leaves out the line table, which it reads, and NVRTC's comments. `files` are those that the table may name.
Listing list_ptx(StringRef ptx, ArrayRef<mlir::StringAttr> files);

}  // namespace tlc::explain
