// The operations of tile IR that a program is written in.
#pragma once

#include "compiler/tile/dialect.h"

#define GET_OP_CLASSES
#include "compiler/tile/ops.h.inc"

namespace tlc::tile {

// Null unless it is a while loop.
RepeatIfOp repeat_condition(Operation* loop);

// Cuts the text of a tl.inline_ptx before each of $0, $1, ... A piece's number is -1 if it starts with none.
struct PtxPiece {
  int64_t operand;
  StringRef text;  // after the operand
};
SmallVector<PtxPiece> split_ptx(StringRef ptx);

// The tensor or allocation that a buffer is a view of.
Value root_of(Value buffer);
// The name of that root.
std::string name_of(Value buffer);
// The same, or for a tile that the compiler has added, the name of the one that it serves.
std::string origin_of(Value buffer);

// `value`, an element of type `from`, as an element of type `to`. Floats round to nearest even; a float
// becomes an integer by truncation, saturating, with NaN as 0; integers wrap; anything nonzero is true.
// A number beyond the range of an 8-bit float saturates, and so does an infinity if the type has none.
Value convert(OpBuilder& builder, Location location, Value value, Type from, Type to);

}  // namespace tlc::tile
