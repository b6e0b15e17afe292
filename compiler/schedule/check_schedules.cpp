// Checks each explicit schedule against every read and write of its loop. First it makes a statement of each
// element read that the loop's own writes could change, so that every schedule has a place for it.
//
//   %x = tl.load %count[]                   tl.store (tl.load %count[]), %saved[]
//   tl.copy %A[%x], %a             ->       tl.copy %A[tl.load %saved[]], %a
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/schedule/dependences.h"

namespace tlc {
namespace {

// An element read of something that the loop writes happens at one moment, whichever statements use it.
// A statement of its own saves it in a variable, which is versioned like any other buffer.
void pin_down_reads(scf::ForOp loop) {
  // A read whose statement has been dropped as empty has no place in the schedule.
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  for (tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>())) {
    if (load->use_empty() || !writes(loop, load.getBuffer())) continue;
    Operation* next = load;
    while (!is_statement(next) && next->getNextNode() != nullptr) next = next->getNextNode();
    OpBuilder builder(load->getNextNode());
    const auto type = tile::BufferType::get({}, load.getType(), tile::Space::Variable);
    const Value saved = tile::allocate_for(load, type, load.getBuffer(), "");
    auto save = tile::StoreOp::create(builder, load.getLoc(), load, saved, ValueRange());
    load.getResult().replaceAllUsesExcept(tile::load_element(builder, load.getLoc(), saved, {}), save);
    while (next->getNextNode() != nullptr && (!placement_of(next) || is_for_producer(next)))
      next = next->getNextNode();
    place_like(save, next);
  }
}

}  // namespace

LogicalResult check_schedules(tile::KernelOp kernel) {
  for (const scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    if (pipeline_of(loop)) pin_down_reads(loop);
    if (!has_explicit_schedule(loop)) continue;
    DependenceGraph graph(loop);
    if (const std::optional<Violation> violation = graph.check()) {
      mlir::InFlightDiagnostic error = mlir::emitError(violation->second->getLoc())
                                       << "illegal schedule: " << violation->explanation;
      error.attachNote(violation->first->getLoc()) << "the other statement";
      return error;
    }
    graph.write();
  }
  return success();
}

}  // namespace tlc
