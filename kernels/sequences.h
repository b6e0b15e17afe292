// Packed sequences: sequence b has the rows from bounds[b] up to bounds[b + 1].
#pragma once

#include "tl/dsl.h"

namespace tl::kernels {

struct Rows {
  Expr start;
  Expr count;
};

// Inside the `total` rows, whatever the bounds hold. Sequence `sequences` has the rows after the last.
inline Rows rows_of(const Buffer& bounds, const Expr& b, const Expr& sequences, const Expr& total) {
  const Expr start = clamp(bounds(b), 0, total);
  const Expr end = if_then_else(b < sequences, clamp(bounds(b + 1), 0, total), total);
  return {start, max(end - start, 0)};
}

// Fails the launch if bound b is wrong. There is none past `sequences`.
inline void check_bounds(const std::string& name, const Buffer& bounds, const Expr& b, const Expr& sequences,
                         const Expr& total, const Expr& longest) {
  const Expr length = cast(i64, bounds(b)) - bounds(b - 1);
  const Expr is_sound =
      bounds(b) >= bounds(b - 1) && (b > 0 || length == 0) && bounds(b - 1) >= 0 && bounds(b) <= total;
  check(b > sequences || is_sound,
        "'" + name + "' must start at 0, never fall, and end within the packed rows");
  check(b > sequences || !is_sound || length <= longest,
        "a sequence of '" + name + "' is longer than the padded tensors");
}

// The last of 0..sequences for which `has_begun` holds, by bisection; it must hold for 0.
template <class Predicate>
Expr last_sequence(const Expr& sequences, Predicate has_begun) {
  constexpr int kBits = 31;
  Var found(i64, 0);
  for (const Expr bit : serial(kBits)) {
    const Expr next = found + (cast(i64, 1) << (kBits - 1 - bit));
    when(next <= sequences, [&] { found = if_then_else(has_begun(next), next, found); });
  }
  return found;
}

}  // namespace tl::kernels
