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

// The names of the attributes of an scf.for.
inline constexpr llvm::StringLiteral kUnroll = "thread.unroll";
inline constexpr llvm::StringLiteral kOpaqueStep = "thread.opaque_step";

// The copies of its body that a loop is unrolled to, or 0 for all.
inline int64_t copies_of(Operation* loop) {
  const auto count = loop->getAttrOfType<mlir::IntegerAttr>(kUnroll);
  return count ? count.getInt() : 1;
}

bool is_constant_when_unrolled(Value value);

}  // namespace tlc::thread
