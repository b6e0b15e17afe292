// An iteration that ends by draining its products starts the next with idle tensor cores, and even a wait for
// a tile that has long arrived then costs them about a hundred cycles. So it waits for the next iteration's
// first tiles while its own last product runs.
//
//                                      scf.if (0 < n) { tl.channel_wait_ahead %a }
//   scf.for %i = 0 to %n {             scf.for %i = 0 to %n {
//     tl.channel_wait %a                 tl.channel_advance %a
//     tl.gemm %a, %b, %c        ->       tl.gemm %a, %b, %c
//                                        scf.if (%i + 1 < n) { tl.channel_wait_ahead %a }
//     tl.await wgmma pending 0           tl.await wgmma pending 0
//     tl.parallel { ... }                tl.parallel { ... }
//   }                                  }
//
// The waits keep their order, and each ring has a slot beyond those still held, so this cannot deadlock.
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

// The first wait after the last product, if it is for all of them and no tile is awaited later. A loop that
// waits in steps has work for that time already.
Operation* last_drain(scf::ForOp loop) {
  tile::AwaitOp first;
  for (Operation& op : llvm::reverse(*loop.getBody())) {
    if (contains<tile::ReceiveOp, tile::AdvanceOp, tile::GemmOp>(&op)) break;
    if (auto await = dyn_cast<tile::AwaitOp>(op); await && await.getQueue() == tile::Queue::Wgmma)
      first = await;
  }
  return first && first.getPending() == 0 ? first : nullptr;
}

// The slots of a channel that the consumers do not hold at any time in the loop.
int64_t spare_slots(scf::ForOp loop, Value channel) {
  int64_t held = 1;
  loop.walk([&](tile::ReleaseOp release) {
    if (release.getTile() == channel) held = std::max(held, static_cast<int64_t>(release.getAge()) + 1);
  });
  return slots_of(channel) - held;
}

SmallVector<tile::ReceiveOp> leading_waits(scf::ForOp loop, int64_t least_spare_slots) {
  SmallVector<tile::ReceiveOp> waits;
  for (Operation& op : *loop.getBody()) {
    if (!contains<tile::ReceiveOp, tile::AdvanceOp, tile::GemmOp>(&op)) continue;
    auto wait = dyn_cast<tile::ReceiveOp>(op);
    if (!wait || spare_slots(loop, wait.getTile()) < least_spare_slots ||
        llvm::any_of(waits, [&](tile::ReceiveOp earlier) { return earlier.getTile() == wait.getTile(); }))
      break;
    waits.push_back(wait);
  }
  return waits;
}

void wait_for_iteration(OpBuilder& builder, scf::ForOp loop, Value index, ArrayRef<tile::ReceiveOp> waits) {
  const Value runs = builder.createOrFold<arith::CmpIOp>(loop.getLoc(), arith::CmpIPredicate::slt, index,
                                                         loop.getUpperBound());
  builder.setInsertionPointToStart(scf::IfOp::create(builder, loop.getLoc(), runs).thenBlock());
  for (tile::ReceiveOp wait : waits) tile::ReceiveAheadOp::create(builder, wait.getLoc(), wait.getTile());
}

}  // namespace

LogicalResult wait_ahead(tile::KernelOp kernel) {
  if (!kernel.getOverlap().value_or(true)) return success();
  // Waiting earlier takes a slot from the producer's lead.
  const int64_t least_spare_slots = kernel.getOverlap() ? 1 : 2;
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    Operation* drain = last_drain(loop);
    if (drain == nullptr || tile::repeat_condition(loop) || contains<tile::HandoverOp>(loop)) continue;
    const SmallVector<tile::ReceiveOp> waits = leading_waits(loop, least_spare_slots);
    if (waits.empty()) continue;
    OpBuilder builder(loop);
    wait_for_iteration(builder, loop, loop.getLowerBound(), waits);
    builder.setInsertionPoint(drain);
    const Value next = arith::AddIOp::create(builder, loop.getLoc(), loop.getInductionVar(), loop.getStep());
    wait_for_iteration(builder, loop, next, waits);
    mlir::IRRewriter rewriter(builder);
    for (tile::ReceiveOp wait : waits) {
      rewriter.setInsertionPoint(wait);
      rewriter.replaceOpWithNewOp<tile::AdvanceOp>(wait, wait.getTile());
    }
  }
  return success();
}

}  // namespace tlc
