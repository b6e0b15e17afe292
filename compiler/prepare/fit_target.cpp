// A program states its stages and blocks for the target that it was written on. Targets without a producer's
// rings have less room, so there both are lowered until the kernel fits.
//
//   scf.for { ... } {num_stages = 4}   ->   scf.for { ... } {num_stages = 2}
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

void fit_blocks(tile::KernelOp kernel, const Budget& budget) {
  const int asked = blocks_per_sm(kernel);
  while (blocks_per_sm(kernel) > 1) {
    if (const std::optional<Usage> usage = budget.usage({}, {.slots = 1}); usage && usage->fits()) break;
    kernel.setBlocksPerSm(blocks_per_sm(kernel) - 1);
  }
  if (blocks_per_sm(kernel) == asked) return;
  remark(kernel.getLoc(), "blocks_per_sm")
      << "blocks_per_sm is " << blocks_per_sm(kernel) << ", not " << asked << ": " << target_of(kernel).name
      << " has no room for more";
}

void fit_stages(tile::KernelOp kernel, const Budget& budget) {
  SmallVector<std::pair<scf::ForOp, int64_t>> asked;
  int64_t most = 1;
  for (const scf::ForOp loop : all_in<scf::ForOp>(kernel))
    if (pipeline_of(loop))
      most = std::max(most, asked.emplace_back(loop, pipeline_of(loop).getNumStages()).second);
  while (most > 1 && !budget.usage({}, {.slots = 1}).value_or(Usage()).fits_shared())
    limit_stages(kernel, --most);
  for (auto [loop, stages] : asked) {
    if (stages <= most) continue;
    remark(loop.getLoc(), "num_stages") << "this loop has " << most << " stages, not " << stages << ": "
                                        << target_of(kernel).name << " has no room for more";
  }
}

}  // namespace

LogicalResult fit_target(tile::KernelOp kernel, const Budget& budget) {
  if (target_of(kernel).has(kSetMaxRegisters)) return success();
  fit_blocks(kernel, budget);
  fit_stages(kernel, budget);
  return success();
}

}  // namespace tlc
