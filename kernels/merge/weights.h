// How the merges weigh a state.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

inline Expr power(LogBase base, const Expr& x) { return base == LogBase::two ? exp2(x) : exp(x); }
inline Expr logarithm(LogBase base, const Expr& x) { return base == LogBase::two ? log2(x) : log(x); }

// Either infinity marks a state that has seen no key.
inline Expr log_weight(const Expr& s) { return if_then_else(isinf(s), -infinity, s); }

// What the logarithms are lowered by: the largest of them, unless all states are empty.
inline Expr offset_for(const Expr& largest) { return if_then_else(largest == -infinity, 0, largest); }

// The v of an empty state may hold anything, even NaN.
inline Expr weighted(const Expr& weight, const Expr& v) {
  return weight * if_then_else(weight == 0, 0, cast(f32, v));
}

}  // namespace tl::kernels
