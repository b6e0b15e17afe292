// The target, threads and blocks that a kernel has to work with.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/target/target.h"
#include "compiler/tile/engines.h"

namespace tlc {

const Target& target_of(Operation* op);
inline tile::KernelOp kernel_of(Operation* op) { return op->getParentOfType<tile::KernelOp>(); }

inline int consumer_threads(tile::KernelOp kernel) {
  return static_cast<int>(kernel.getThreadsAttr().getInt());
}
inline int blocks_per_sm(tile::KernelOp kernel) {
  return static_cast<int>(kernel.getBlocksPerSm().value_or(1));
}
inline int cluster_size(tile::KernelOp kernel) { return static_cast<int>(kernel.getCluster().value_or(1)); }
inline int split_parts(tile::KernelOp kernel) { return static_cast<int>(kernel.getSplitK().value_or(1)); }
inline int blocks_per_point(tile::KernelOp kernel) {
  return static_cast<int>(kernel.getBlocksPerPoint().value_or(1));
}
inline int points_per_block(tile::KernelOp kernel) {
  return static_cast<int>(kernel.getPointsPerBlock().value_or(1));
}
// The blocks of a cluster either share one point or take neighbouring ones.
inline int cluster_points(tile::KernelOp kernel) {
  return cluster_size(kernel) / (split_parts(kernel) * blocks_per_point(kernel));
}
// The consumers over which a point's fragments are spread.
inline int point_threads(tile::KernelOp kernel) {
  return consumer_threads(kernel) * blocks_per_point(kernel);
}
inline tile::PointsOp points_of(tile::KernelOp kernel) { return *kernel.getOps<tile::PointsOp>().begin(); }
inline bool is_persistent(tile::KernelOp kernel) {
  return kernel.getPersistence().value_or(tile::Persistence::Off) != tile::Persistence::Off;
}
// The threads that run `op` together.
int threads_at(Operation* op);

bool uses_tensor_cores(tile::KernelOp kernel);
// The blocks that its grid has at the example sizes, or more than `most`.
int64_t typical_blocks(tile::KernelOp kernel, int64_t most);
// Whether each of those has a multiprocessor to itself.
inline bool is_one_wave(tile::KernelOp kernel) {
  return typical_blocks(kernel, target_of(kernel).multiprocessors) <= target_of(kernel).multiprocessors;
}

// How many elements share a register: two of 16 bits or four of 8, if the layout of a fragment groups them
// so.
int packing(Type element, const Layout& layout);
int packing(Value buffer);
inline bool is_packed(Value buffer) { return packing(buffer) > 1; }
// Whether it is, or holds, a while loop that may wait for other grid points.
bool waits_for_points(Operation* op);

}  // namespace tlc
