// The work of one block of merge_states, for programs that keep their states in a form of their own.
#pragma once

#include <functional>

#include "tl/kernels/merge.h"

namespace tl::kernels {

// Tokens, heads and columns are counted within the block's tile.
struct States {
  Expr count;
  DType dtype;
  std::function<Expr(const Expr& token, const Expr& state, const Expr& head, const Expr& column)> value;
  std::function<Expr(const Expr& token, const Expr& state, const Expr& head)> log_sum;
};

struct Merged {
  Buffer values;    // [tokens, heads, columns]
  Buffer log_sums;  // [tokens, heads]
};
Merged merge(LogBase base, const MergeTile& tile, const States& given);

}  // namespace tl::kernels
