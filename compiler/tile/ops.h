// The operations of tile IR that a program is written in.
#pragma once

#include "compiler/tile/dialect.h"

#define GET_OP_CLASSES
#include "compiler/tile/ops.h.inc"

namespace tlc::tile {

// The tensor or allocation that a buffer is a view of.
Value root_of(Value buffer);
// The user's name for that root.
std::string name_of(Value buffer);

// `value`, an element of type `from`, as an element of type `to`. Floats round to nearest even; a float
// becomes an integer by truncation, saturating, with NaN as 0; integers wrap; anything nonzero is true.
Value convert(OpBuilder& builder, Location location, Value value, Type from, Type to);

}  // namespace tlc::tile
