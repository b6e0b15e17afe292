// Thread IR: what one GPU thread runs.
#pragma once

#include "compiler/mlir.h"

#include "compiler/thread/dialect.h.inc"
#include "compiler/thread/enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/thread/types.h.inc"
#define GET_OP_CLASSES
#include "compiler/thread/ops.h.inc"

namespace tlc::thread {

// The name of the attribute that asks for an scf.for to be unrolled.
inline constexpr llvm::StringLiteral kUnroll = "thread.unroll";

}  // namespace tlc::thread
