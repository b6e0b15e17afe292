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

// The options of a tl.kernel that still matter to its thread.kernel, which has them under the same names.
inline constexpr llvm::StringLiteral kFusedMath = "fused_math";
inline constexpr llvm::StringLiteral kNarrowIndices = "narrow_indices";

// Whether the kernel that is or holds `op` leaves an option on.
inline bool allows(Operation* op, StringRef option) {
  while (!isa<KernelOp>(op)) op = op->getParentOp();
  return op->getAttr(option) != mlir::BoolAttr::get(op->getContext(), false);
}

}  // namespace tlc::thread
