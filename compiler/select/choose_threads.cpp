// Chooses how many threads share a kernel's tiles, unless the program or an annotated fragment says.
// Fragments that are too large for a block are spread over a cluster.
#include "compiler/analysis/accesses.h"
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/passes.h"
#include "compiler/select/split_factors.h"
#include "compiler/tile/placement.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

constexpr int kMostWarpgroups = 4;

// A warpgroup for each 64 rows, up to the number that still leaves each its registers.
int threads_for_products(tile::KernelOp kernel, int64_t rows, int64_t columns) {
  auto fits = [&](int warpgroups) {
    const int threads = warpgroups * kWarpgroupSize;
    return would_hold_fragments(kernel, threads, plan_registers(threads, Producer::Tma, 1, true));
  };
  const int64_t blocks = std::max<int64_t>(rows / kWgmmaRows, 1);
  int warpgroups = blocks % 2 == 0 ? 2 : blocks % 3 == 0 ? 3 : 1;
  const int least_entry = plan_registers(kMostWarpgroups * kWarpgroupSize, Producer::Tma, 1, true).entry;
  if (blocks % kMostWarpgroups == 0 && fits(kMostWarpgroups) && columns <= most_wgmma_columns(least_entry))
    warpgroups = kMostWarpgroups;
  // ptxas spills and serialises when one warpgroup needs two wgmmas for the width of an accumulator.
  if (warpgroups == 1 && columns > kWgmmaMaxColumns) warpgroups = 2;
  while (!fits(warpgroups) && 2 * warpgroups <= kMostWarpgroups) warpgroups *= 2;
  return warpgroups * kWarpgroupSize;
}

constexpr int64_t kRegistersEach = 64;

int64_t live_registers(tile::KernelOp kernel) {
  return peak_pressure(kernel, [](Value fragment) { return register_count(fragment, 1); }).weight;
}

// ptxas keeps the addresses that unrolled loops compute in shared tiles, in case a later loop has the same.
int64_t address_registers(tile::KernelOp kernel) {
  int64_t count = 0;
  for (tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel)) {
    const auto is_computed = [&](const Access& access) {
      return is_shared(access.root) && !regular_map(access, loop);
    };
    if (llvm::any_of(accesses(loop), is_computed))
      count += mlir::ShapedType::getNumElements(loop.getExtents());
  }
  return count;
}

// Small blocks hide latency by sharing a multiprocessor, so grow only for large tiles.
int threads_for_elementwise(int64_t largest_tile, int64_t live_registers) {
  constexpr int64_t kElementsEach = 32;
  int threads = largest_tile > kWarpgroupSize * kElementsEach ? 2 * kWarpgroupSize : kWarpgroupSize;
  while (threads < kMostWarpgroups * kWarpgroupSize && live_registers > threads * kRegistersEach)
    threads *= 2;
  return threads;
}

// What a block has in flight to its shared tiles takes no threads, and fewer threads let more blocks run.
bool is_paced_by_shared_tiles(tile::KernelOp kernel) {
  constexpr int64_t kMostBytes = 24 << 10;
  int64_t bytes = 0;
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (is_shared(alloc)) bytes += alloc.getType().elements() * element_bytes(alloc);
  const int64_t many = int64_t{8} * target_of(kernel).multiprocessors;
  return bytes > 0 && bytes <= kMostBytes && live_registers(kernel) == 0 &&
         typical_blocks(kernel, many) > many;
}

// A small point keeps one warp busy, which will do if there are enough points to fill the GPU.
bool suits_one_warp(tile::KernelOp kernel, int64_t largest_tile) {
  constexpr int64_t kElementsEach = 16;
  const int64_t warps =
      int64_t{target_of(kernel).multiprocessors} * target_of(kernel).resident_threads / kWarpSize;
  return largest_tile <= kWarpSize * kElementsEach && typical_blocks(kernel, warps) > warps &&
         llvm::all_of(kernel.getGrid(), [](Value extent) { return Ranges::typical(extent).has_value(); });
}

// Each block of a spread point has all of every shared tile, and a store goes to all of them.
std::optional<StringRef> spread_obstacle(tile::KernelOp kernel) {
  if (!target_of(kernel).has(kClusters)) return "tlc uses no clusters on this target";
  if (contains<tile::GemmOp>(kernel)) return "the kernel has products";
  if (waits_for_points(kernel)) return "a while loop may wait for other points";
  if (llvm::any_of(all_in<Operation*>(kernel), is_for_producer)) return "a schedule asks for a producer";
  for (tile::AtomicOp atomic : all_in<tile::AtomicOp>(kernel))
    if (is_shared(atomic.getBuffer())) return "the kernel has atomics on a shared tile";
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (is_fragment(alloc) && has_layout(alloc))
      return "a fragment is annotated with the layout of one block";
  return std::nullopt;
}

// Two blocks of the most threads should still fit a multiprocessor.
int blocks_by_choice(tile::KernelOp kernel) {
  const int64_t live = live_registers(kernel);
  int blocks = 1;
  if (kernel.getThreads() || kernel.getCluster() ||
      live <= kRegistersEach * kMostWarpgroups * kWarpgroupSize ||
      llvm::any_of(kernel.getOps<tile::AllocOp>(), [](Value tile) { return is_shared(tile); }))
    return blocks;
  while (blocks < kMaxClusterBlocks && live > kRegistersEach * 2 * kWarpgroupSize * blocks) blocks *= 2;
  return blocks;
}

void spread_point(tile::KernelOp kernel) {
  const int blocks = kernel.getBlocksPerPoint() ? blocks_per_point(kernel) : blocks_by_choice(kernel);
  kernel.removeBlocksPerPointAttr();
  if (blocks == 1) return;
  if (const std::optional<StringRef> reason = spread_obstacle(kernel)) {
    remark(kernel.getLoc(), "blocks_per_point") << "each point stays in one block: " << *reason;
    return;
  }
  kernel.setBlocksPerPoint(blocks);
  kernel.setCluster(blocks);
  kernel.setSplitK(1);
  kernel.setPersistence(tile::Persistence::Off);
  kernel.setWarpSpecialize(false);
}

int default_threads(tile::KernelOp kernel) {
  int64_t largest_tile = 0;
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>()) {
    if (is_fragment(alloc) && has_layout(alloc))
      return static_cast<int>(layout_of(alloc).size(Axis::Warp)) * kWarpSize;
    largest_tile = std::max(largest_tile, alloc.getType().elements());
  }
  kernel.walk([&](tile::ParallelOp loop) {
    largest_tile = std::max(largest_tile, mlir::ShapedType::getNumElements(loop.getExtents()));
  });
  int64_t rows = 0;
  int64_t columns = 0;
  kernel.walk([&](tile::GemmOp gemm) {
    const bool swaps = wants_swap(gemm);
    if (!swaps && !suits_tensor_cores(gemm) &&
        (!element_of(gemm.getA()).isF32() || split_obstacle(gemm, target_of(gemm))))
      return;
    rows = std::gcd(rows, swaps ? gemm.n() : gemm.batches() * gemm.m());
    columns = std::max(columns, swaps ? gemm.m() : gemm.n());
  });
  if (suits_one_warp(kernel, largest_tile)) return kWarpSize;
  if (rows > 0) return threads_for_products(kernel, rows, columns);
  if (is_paced_by_shared_tiles(kernel)) return kWarpgroupSize;
  return threads_for_elementwise(
      largest_tile / blocks_per_point(kernel),
      std::max(live_registers(kernel), address_registers(kernel)) / blocks_per_point(kernel));
}

}  // namespace

LogicalResult choose_threads(tile::KernelOp kernel) {
  spread_point(kernel);
  if (!kernel.getThreads()) kernel.setThreads(default_threads(kernel));
  const int threads = consumer_threads(kernel);
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>()) {
    if (!is_fragment(alloc) || !has_layout(alloc)) continue;
    const int64_t laid_out = layout_of(alloc).size(Axis::Warp) * kWarpSize;
    if (laid_out != threads || laid_out > kMaxThreads) {
      return mlir::emitError(alloc.getLoc())
             << "the layout of '" << alloc.getName() << "' is for " << laid_out
             << " threads, but the kernel has " << std::min(threads, kMaxThreads);
    }
  }
  if (threads * blocks_per_sm(kernel) > target_of(kernel).resident_threads) {
    return mlir::emitError(kernel.getLoc())
           << blocks_per_sm(kernel) << " blocks of " << threads << " threads exceed the "
           << target_of(kernel).resident_threads << " threads of a multiprocessor; lower blocks_per_sm";
  }
  return success();
}

}  // namespace tlc
