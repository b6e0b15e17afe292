// Blocks start no faster than about one a nanosecond, and a multiprocessor holds half as many blocks as
// warps. So points that need one warp each share a block, in which each has its own part of shared memory.
//
//   tl.kernel {threads = 32}     ->     tl.kernel {threads = 32, points_per_block = 4}
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/shared_map.h"
#include "compiler/passes.h"

namespace tlc {

LogicalResult pack_points(tile::KernelOp kernel) {
  constexpr int kPoints = 4;
  constexpr int64_t kMostBytes = 8192;
  constexpr int64_t kManyBlocks = 16;  // for each multiprocessor
  const int64_t many = kManyBlocks * target_of(kernel).multiprocessors;
  kernel.removePointsPerBlockAttr();
  if (consumer_threads(kernel) == kWarpSize && channels_of(kernel).empty() && cluster_size(kernel) == 1 &&
      !kernel.getPersistence() && !kernel.getBlocksPerSm() && ControlArea(kernel).end <= kMostBytes &&
      typical_blocks(kernel, many) > many)
    kernel.setPointsPerBlock(kPoints);
  return success();
}

}  // namespace tlc
