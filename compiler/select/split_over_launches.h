// Split-K at any ratio. The points that fill whole waves run as they are. Each of the rest shares its loop
// among as many blocks as fill one more wave, and a last launch adds their sums in a fixed order and runs the
// epilogue.
//
//                                    kernel [head, n]        { as it was }
//   kernel [m, n] {                  kernel [m - head, n, s] { part of the loop;  tl.copy %c, %sums[slot] }
//     loop;  epilogue        ->      kernel [m - head, n, r] { some rows of %c = sum of %sums[slots];
//     epilogue }
//   }
//
// The host works out `head` and s for each launch, and a kernel whose grid is empty is not launched.
#pragma once

#include "compiler/select/sum_loop.h"

namespace tlc {

std::optional<std::string> launch_split_obstacle(tile::KernelOp kernel, const SumLoop& sum);
void split_over_launches(tile::KernelOp kernel, int most_splits);

}  // namespace tlc
