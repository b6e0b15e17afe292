// merge_states as the last launch of another program.
#pragma once

#include "tl/kernels/merge.h"

namespace tl::kernels {

// v_parts [T, N, H, D] and s_parts [T, N, H] -> v [T, H, D] and, if it is given, s [T, H].
struct MergeOperands {
  std::array<Expr, 3> sizes;  // T, N and H
  Buffer v_parts;
  Buffer s_parts;
  Buffer v;
  std::optional<Buffer> s;
};
void launch_merge(Kernel& k, LogBase base, const MergeOperands& operands, const MergeTile& tile,
                  const GridOptions& grid = {});

}  // namespace tl::kernels
