// Bytes become floats without the conversion unit, which is slow: a byte in the low bits of a large float is
// an offset from that float.
#pragma once

#include "compiler/lower/code.h"

namespace tlc {

// The same value as the f32 `real`, if that is converted from a byte of a word; or null.
Value float_of_byte(Code& code, Value real);
// The word of two f16, if they are converted alike from bytes of one word; or null.
Value halves_of_bytes(Code& code, Value low, Value high);
// The same value as the f32 of an e4m3 from a word, by an instruction that its neighbour shares; or null.
Value widened_in_pairs(Code& code, arith::ExtFOp widening);

// A word that is packed from parts of other words, by one or three byte permutes; else null.
Value permuted_bytes(Code& code, thread::PackOp pack);

}  // namespace tlc
