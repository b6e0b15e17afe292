// Element types, and the error that tlc throws.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace tl {

// e4m3 and e5m2 are the 8-bit floats with 4 and 5 bits of exponent. e4m3 has no infinity. The last three have
// 4 bits, and are for a program's tensors and tiles; a launch gives such a tensor as u8, with two to a byte.
enum class DType : uint8_t {
  boolean,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  f16,
  bf16,
  f32,
  e4m3,
  e5m2,
  i4,
  u4,
  e2m1
};
using enum DType;

// A fault in a program, its arguments or the machine. The message is written for the user, and starts
// with `file:line: error: ` where a line of theirs is at fault.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tl
