// Chooses how many threads share a kernel's tiles, unless the program or an annotated fragment says.
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/passes.h"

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
  if (blocks % kMostWarpgroups == 0 && fits(kMostWarpgroups)) warpgroups = kMostWarpgroups;
  // ptxas spills and serialises when one warpgroup needs two wgmmas for the width of an accumulator.
  if (warpgroups == 1 && columns > kWgmmaMaxColumns) warpgroups = 2;
  while (!fits(warpgroups) && 2 * warpgroups <= kMostWarpgroups) warpgroups *= 2;
  return warpgroups * kWarpgroupSize;
}

// Small blocks hide latency by sharing a multiprocessor, so grow only for large tiles.
int threads_for_elementwise(int64_t largest_tile, int64_t live_registers) {
  constexpr int64_t kElementsEach = 32;
  constexpr int64_t kRegistersEach = 64;
  int threads = largest_tile > kWarpgroupSize * kElementsEach ? 2 * kWarpgroupSize : kWarpgroupSize;
  while (threads < kMostWarpgroups * kWarpgroupSize && live_registers > threads * kRegistersEach)
    threads *= 2;
  return threads;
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
    if (!suits_tensor_cores(gemm)) return;
    rows = std::gcd(rows, gemm.m());
    columns = std::max(columns, gemm.n());
  });
  if (rows > 0) return threads_for_products(kernel, rows, columns);
  const int64_t live =
      peak_pressure(kernel, [](Value fragment) { return register_count(fragment, 1); }).weight;
  return threads_for_elementwise(largest_tile, live);
}

}  // namespace

LogicalResult choose_threads(tile::KernelOp kernel) {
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
