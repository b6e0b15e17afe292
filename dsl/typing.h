// The types of staged scalars: promotion, conversion, and how a C++ number gets one.
#pragma once

#include "dsl/builder.h"

namespace tl::detail {

inline bool is_fp8(DType dtype) { return dtype == e4m3 || dtype == e5m2; }
inline bool is_float(DType dtype) { return dtype == f16 || dtype == bf16 || dtype == f32 || is_fp8(dtype); }
inline bool is_unsigned(DType dtype) { return dtype == u8 || dtype == u16 || dtype == u32 || dtype == u64; }
inline bool has_4_bits(DType dtype) { return dtype == i4 || dtype == u4 || dtype == e2m1; }
int bit_width(DType dtype);
std::string describe(DType dtype);

// Where to report a use of `operand`.
SourceLocation line_of(const Operand& operand);

// The type in which these values meet.
DType common_type(ArrayRef<Handle> nodes, SourceLocation where);

// A number as a constant of `dtype`. Throws if it does not fit.
mlir::TypedAttr constant(const Literal& literal, DType dtype, SourceLocation where);

// A typed node for `node`: a number must fit, and any other value is converted.
Handle as(DType dtype, const Handle& node, SourceLocation where);
// An integer as i64. `what` names it in the error for anything else.
Handle as_index(const Operand& operand, const std::string& what);
// A bool, or an integer compared with zero.
Handle as_condition(const Operand& operand);

}  // namespace tl::detail
