// Lets a warp skip a parallel loop that would change none of its elements. This applies to a loop over
// fragments that is one branch on a per-row condition, or that scales an accumulator by a per-row factor,
// which often is exactly 1.
//
//                                              tl.parallel { needed(i) = factor(i) != 1 }
//   tl.parallel { o(i, j) *= factor(i) }  ->   scf.if (tl.warp_any needed) {
//                                                tl.parallel { o(i, j) *= factor(i) }
//                                              }
#include "compiler/analysis/accesses.h"
#include "compiler/analysis/linear.h"
#include "compiler/infer/loop_bodies.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::ParallelOp;

// A vote costs about as much as this many writes, or one division, for each flag.
constexpr int64_t kLeastSaving = 4;

// The f of `x = x * f` or `x = x / f`.
Value scale_factor(tile::StoreOp store) {
  Operation* scaled = store.getValue().getDefiningOp();
  if (!llvm::isa_and_present<arith::MulFOp, arith::DivFOp>(scaled) || !is_accumulator(store.getBuffer()))
    return {};
  for (const int side : llvm::seq(isa<arith::MulFOp>(scaled) ? 2 : 1)) {
    auto load = scaled->getOperand(side).getDefiningOp<tile::LoadOp>();
    if (load && load.getBuffer() == store.getBuffer() && llvm::equal(load.getIndices(), store.getIndices()))
      return scaled->getOperand(1 - side);
  }
  return {};
}

// A condition or a factor that tells whether an iteration does anything.
Value trigger_of(ParallelOp loop) {
  auto statements =
      llvm::make_filter_range(*loop.getBody(), [](Operation& op) { return op.getNumResults() == 0; });
  if (!llvm::hasSingleElement(statements)) return {};
  if (auto store = dyn_cast<tile::StoreOp>(*statements.begin())) return scale_factor(store);
  auto branch = dyn_cast<scf::IfOp>(*statements.begin());
  return branch && branch.getElseRegion().empty() ? branch.getCondition() : Value();
}

std::optional<StringRef> obstacle(ParallelOp loop) {
  if (contains<tile::PrintOp, tile::CheckOp, tile::AllocOp>(loop))
    return "it prints, checks or has a variable";
  if (llvm::any_of(accesses(loop), [](const Access& access) { return is_in_memory(access.root); }))
    return "it accesses a tensor or a shared tile";
  return std::nullopt;
}

void skip(ParallelOp loop, bool forced) {
  const Value trigger = forced || loop->getParentOfType<scf::ForOp>() ? trigger_of(loop) : Value();
  if (!trigger) return;
  const Layout layout = loop.getLayoutAttr().getValue();
  SmallVector<int64_t> shape;
  DimMap kept;
  for (auto [dim, index] : llvm::enumerate(loop.getBody()->getArguments())) {
    if (!depends_on(trigger, index)) continue;
    kept.push_back(static_cast<int>(dim));
    shape.push_back(loop.getExtents()[dim]);
    if (layout.extent(kept.back()) != shape.back()) return;
  }
  if (kept.empty()) std::tie(kept, shape) = std::pair(DimMap{kNoDim}, SmallVector<int64_t>{1});
  const Layout rows = layout.project(kept);
  int64_t cost = 0;
  loop.walk([&](Operation* op) {
    cost += isa<tile::StoreOp>(op)                               ? 1
            : isa<arith::DivFOp>(op) || op->hasAttr(tile::kRare) ? kLeastSaving
                                                                 : 0;
  });
  if (!forced && layout.size(Axis::Register) * cost < kLeastSaving * rows.size(Axis::Register)) return;
  if (const std::optional<StringRef> reason = obstacle(loop)) {
    remark(loop.getLoc(), "vote") << "no warp skips this loop: " << *reason;
    return;
  }

  OpBuilder builder(loop);
  const Location location = loop.getLoc();
  const Value needed =
      tile::allocate_for(loop, tile::BufferType::get(shape, builder.getI1Type(), tile::Space::Fragment),
                         accesses(loop).back().root, "_needed");
  set_layout(needed, rows, "the rows of a loop that a warp may skip");
  tile::build_parallel(builder, location, shape, [&](ValueRange indices) {
    mlir::IRMapping mapping;
    for (const auto [dim, index] : llvm::zip_equal(kept, indices))
      if (dim != kNoDim) mapping.map(loop.getBody()->getArgument(dim), index);
    Value flag = repeat(builder, trigger, loop, mapping);
    if (!flag.getType().isInteger(1)) {
      const Value one = arith::ConstantOp::create(builder, location, builder.getOneAttr(flag.getType()));
      flag = arith::CmpFOp::create(builder, location, arith::CmpFPredicate::UNE, flag, one);
    }
    tile::store_element(builder, location, flag, needed, indices);
  }).setLayoutAttr(alloc_of(needed).getLayoutAttr());
  auto branch = scf::IfOp::create(
      builder, location, tile::WarpAnyOp::create(builder, location, builder.getI1Type(), needed), false);
  loop->moveBefore(branch.thenYield());
}

}  // namespace

LogicalResult skip_by_vote(tile::KernelOp kernel) {
  if (!kernel.getVote().value_or(true)) return success();
  for (const ParallelOp loop : all_in<ParallelOp>(kernel)) skip(loop, kernel.getVote().has_value());
  return success();
}

}  // namespace tlc
