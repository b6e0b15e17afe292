// Keeps in registers a first operand that a loop multiplies again and again. Shared memory feeds a wgmma
// of under 64 columns more slowly than the tensor cores run, and mma.sync would load it every time.
//
//   tl.copy %Q[...], %q : shared          tl.copy %Q[...], %q_held : fragment
//   scf.for { tl.gemm %q, %k, %s }   ->   scf.for { tl.gemm %q_held, %k, %s }
#include "compiler/analysis/resources.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/passes.h"
#include "compiler/schedule/placement.h"
#include "compiler/select/products.h"
#include "compiler/tile/rewriting.h"

namespace tlc {
namespace {

// If the tile only passes one load on to the product, that load can go straight to the registers.
tile::CopyOp sole_load(tile::GemmOp gemm) {
  const Value tile = gemm.getA();
  const SmallVector<Access> uses = accesses_to(tile::root_of(tile));
  if (uses.size() != 2 || has_layout(tile)) return {};
  auto load = dyn_cast<tile::CopyOp>(uses[uses[0].writes ? 0 : 1].op);
  const bool direct =
      load && load.getDestination() == tile && is_global(load.getSource()) && !placement_of(load);
  return direct ? load : nullptr;
}

void hold(tile::GemmOp gemm, std::optional<bool> forced) {
  auto loop = dyn_cast<scf::ForOp>(gemm->getParentOp());
  const Value operand = gemm.getA();
  if (!loop || !gemm.getUnit() || !is_shared(operand) || !loop.isDefinedOutsideOfLoop(operand) ||
      writes(loop, tile::root_of(operand)))
    return;
  if (!forced.value_or(!is_wgmma(gemm) || wgmma_columns(gemm) < kWgmmaRows)) return;
  const tile::KernelOp kernel = kernel_of(gemm);
  const int64_t needed =
      matrix_registers(points_of(kernel)) + register_operand_words(gemm) + kScratchRegisters;
  const auto registers = [&](Producer producer) {
    return plan_registers(consumer_threads(kernel), producer, blocks_per_sm(kernel), true).consumer;
  };
  // The producer may yet turn out to need threads. That may cost spills, but must not make the kernel unfit.
  const int64_t budget =
      std::min<int64_t>(registers(Producer::Tma), registers(Producer::Threads) + kScratchRegisters);
  if (needed > budget) {
    mlir::emitRemark(gemm.getLoc()) << "'" << tile::name_of(operand)
                                    << "' stays in shared memory: holding it would take " << needed
                                    << " registers a thread, of " << budget;
    return;
  }
  const Value held = tile::allocate_like(gemm, operand, tile::Space::Fragment, "_held");
  if (tile::CopyOp load = sole_load(gemm)) {
    load.getDestinationMutable().assign(held);
  } else {
    OpBuilder builder(loop);
    place_like(tile::CopyOp::create(builder, gemm.getLoc(), operand, held), loop);
  }
  gemm.getAMutable().assign(held);
}

}  // namespace

LogicalResult hold_operands(tile::KernelOp kernel) {
  for (const tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) hold(gemm, kernel.getRegisterOperands());
  return success();
}

}  // namespace tlc
