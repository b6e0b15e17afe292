// wgmma reads factors of 8 or 32 bits only along the depth. If a tile's lines must run the other way, the
// product gets a copy of its own.
//
//   tl.gemm %p, %v, %o by wgmma     ->     tl.copy %v, %v_turned
//                                          tl.gemm %p, %v_turned, %o by wgmma
#include <fmt/format.h>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"
#include "compiler/budget/budget.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/engines.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

bool runs_across(const Operand& operand) { return contiguous_dim(operand.view.root) != operand.depth_dim; }

void turn(tile::GemmOp gemm) {
  for (const Operand& operand : shared_operands(gemm)) {
    if (!runs_across(operand)) continue;
    mlir::OpOperand& factor = operand.is_a ? gemm.getAMutable() : gemm.getBMutable();
    const Value turned = tile::allocate_like(gemm, factor.get(), tile::Space::Shared, "_turned");
    const auto depth_dim =
        static_cast<int>(llvm::find(operand.view.dims, operand.depth_dim) - operand.view.dims.begin());
    set_layout(turned, swizzled_layout(shape_of(turned), element_bytes(turned), depth_dim),
               "lines run along the depth of a product");
    OpBuilder builder(gemm);
    place_like(tile::CopyOp::create(builder, gemm.getLoc(), factor.get(), turned), gemm);
    factor.set(turned);
  }
}

}  // namespace

LogicalResult turn_factors(tile::KernelOp kernel, const Budget& budget) {
  SmallVector<Claim> claims;
  for (const tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    if (!tile::is_asynchronous_product(gemm) || can_transpose(gemm) ||
        llvm::none_of(shared_operands(gemm), runs_across))
      continue;
    claims.push_back({.change = [=](const mlir::IRMapping& to) { turn(mapped(to, gemm)); },
                      .location = gemm->getLoc(),
                      .technique = "wgmma",
                      .refusal = "no factor of this product is turned"});
  }
  budget.grant(claims);
  return success();
}

}  // namespace tlc
