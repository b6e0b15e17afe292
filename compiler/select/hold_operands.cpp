// Keeps in registers a first operand that a loop multiplies again and again. Shared memory feeds a wgmma
// of under 64 columns more slowly than the tensor cores run, and mma.sync would load it every time.
//
//   tl.copy %Q[...], %q : shared          tl.copy %Q[...], %q_held : fragment
//   scf.for { tl.gemm %q, %k, %s }   ->   scf.for { tl.gemm %q_held, %k, %s }
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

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

bool is_worth_holding(tile::GemmOp gemm) {
  auto loop = dyn_cast<scf::ForOp>(gemm->getParentOp());
  const Value operand = gemm.getA();
  if (!loop || !gemm.getUnit() || gemm.getSwapped() || !is_shared(operand) ||
      shape_of(operand).size() != shape_of(gemm.getC()).size() || !loop.isDefinedOutsideOfLoop(operand) ||
      writes(loop, tile::root_of(operand)))
    return false;
  return kernel_of(gemm).getRegisterOperands().value_or(gemm.getUnit() != tile::GemmUnit::Wgmma ||
                                                        wgmma_columns(gemm) < kWgmmaRows);
}

void hold(tile::GemmOp gemm) {
  Operation* loop = gemm->getParentOp();
  const Value operand = gemm.getA();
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

LogicalResult hold_operands(tile::KernelOp kernel, const Budget& budget) {
  SmallVector<Claim> claims;
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    if (!is_worth_holding(gemm)) continue;
    claims.push_back({.change = [=](const mlir::IRMapping& to) { hold(mapped(to, gemm)); },
                      .location = gemm.getLoc(),
                      .technique = "register_operands",
                      .refusal = fmt::format("'{}' stays in shared memory", tile::name_of(gemm.getA())),
                      // This leaves room to overlap the products.
                      .together = points_of(kernel)});
  }
  // wgmma reads its second factor from shared memory, which leaves ptxas less to hold.
  constexpr int64_t kScratchBesideWgmma = 24;
  const bool are_asynchronous = llvm::all_of(all_in<tile::GemmOp>(kernel), tile::is_asynchronous_product);
  budget.grant(claims, {.scratch_registers = are_asynchronous ? kScratchBesideWgmma : kScratchRegisters});
  return success();
}

}  // namespace tlc
