// Ping-pong: the warpgroups of a loop issue their products one after another, so that each does its
// other work while the next one has the tensor cores. The turn is a token with no payload.
//
//   tl.gemm ...; tl.gemm ...       ->     tl.turn_take; tl.gemm ...; tl.gemm ...; tl.turn_pass
//   tl.await wgmma                        tl.await wgmma
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

void take_turns_in(scf::ForOp loop, Block::iterator from, bool forced) {
  const auto first = std::find_if(from, loop.getBody()->end(),
                                  [](Operation& op) { return tile::is_asynchronous_product(&op); });
  if (first == loop.getBody()->end()) return;
  // A warpgroup that holds the turn must not wait for anything that another does only in its own turn.
  Operation* last = nullptr;
  int products = 0;
  for (Operation* op = &*first; op != nullptr && !contains<tile::AwaitOp, tile::ReleaseOp>(op);
       op = op->getNextNode()) {
    if (!tile::is_asynchronous_product(op)) continue;
    last = op->getNextNode();
    ++products;
  }
  const bool has_other_work = llvm::any_of(llvm::make_range(last->getIterator(), loop.getBody()->end()),
                                           llvm::IsaPred<tile::ParallelOp>);
  if (!forced && (products < 2 || !has_other_work)) return;
  if (contains<tile::BarrierOp, tile::ArriveOp, tile::MeetOp>(loop)) {
    remark(loop.getLoc(), "ping_pong")
        << "warpgroups do not take turns in this loop: they share tiles, and so meet at barriers";
    return;
  }
  OpBuilder builder(&*first);
  tile::TakeTurnOp::create(builder, first->getLoc());
  builder.setInsertionPointAfter(last);
  tile::PassTurnOp::create(builder, last->getLoc());
  if (forced) take_turns_in(loop, last->getIterator(), forced);
}

}  // namespace

LogicalResult take_turns(tile::KernelOp kernel) {
  if (!kernel.getPingPong().value_or(true) || consumer_threads(kernel) < 2 * kWarpgroupSize) return success();
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel))
    if (pipeline_of(loop)) take_turns_in(loop, loop.getBody()->begin(), kernel.getPingPong().has_value());
  return success();
}

}  // namespace tlc
