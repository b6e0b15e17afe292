// How messages and parameters spell each DType.
#pragma once

#include <array>

namespace tl::detail {

inline constexpr std::array kDTypeNames = {"bool", "i8",   "u8",  "i16",  "u16",  "i32", "u32", "i64", "u64",
                                           "f16",  "bf16", "f32", "e4m3", "e5m2", "i4",  "u4",  "e2m1"};

}  // namespace tl::detail
