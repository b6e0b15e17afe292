// Checks the form of each explicit schedule and writes it onto the statements, before any pass adds or
// removes one.
//
//   scf.for {                                        scf.for {
//     tl.copy ...                                      tl.copy ... {tl.placement = [-1, -1]}
//     tl.gemm ...                             ->       tl.gemm ... {tl.placement = [0, 0]}
//   } {order = [-1, 0], stage = [-1, 0]}             }
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using Groups = SmallVector<SmallVector<int64_t>>;

FailureOr<Groups> groups_of(scf::ForOp loop, int64_t statements) {
  const tile::PipelineAttr pipeline = pipeline_of(loop);
  Groups groups;
  if (!pipeline.getGroup()) {
    if (pipeline.getOrder().size() != statements) {
      return mlir::emitError(loop.getLoc()) << "order and stage have " << pipeline.getOrder().size()
                                            << " entries, but the loop has " << statements << " statements";
    }
    for (int64_t statement = 0; statement < statements; ++statement) groups.push_back({statement});
    return groups;
  }
  SmallVector<int> uses(statements);
  for (auto group : pipeline.getGroup().getAsRange<mlir::DenseI64ArrayAttr>()) {
    groups.emplace_back(group.asArrayRef());
    for (const int64_t statement : groups.back()) {
      if (statement < 0 || statement >= statements) {
        return mlir::emitError(loop.getLoc())
               << "a group names statement " << statement << ", but the loop has " << statements
               << " statements, numbered from 0";
      }
      ++uses[statement];
    }
  }
  for (auto [statement, count] : llvm::enumerate(uses)) {
    if (count != 1) {
      return mlir::emitError(loop.getLoc()) << "statement " << statement << " of " << statements << " is in "
                                            << count << " groups; each must be in exactly one";
    }
  }
  return groups;
}

LogicalResult read_schedule(scf::ForOp loop) {
  SmallVector<Operation*> statements;
  for (Operation& op : *loop.getBody())
    if (is_statement(&op)) statements.push_back(&op);
  const FailureOr<Groups> groups = groups_of(loop, std::ssize(statements));
  if (failed(groups)) return failure();

  std::set<int64_t> orders;
  for (auto [index, group] : llvm::enumerate(*groups)) {
    const Placement placement{pipeline_of(loop).getStage()[index], pipeline_of(loop).getOrder()[index]};
    auto refuse = [&, index = index] {
      return mlir::emitError(loop.getLoc()) << "group " << index << " has stage " << placement.stage
                                            << " and order " << placement.order << ": ";
    };
    const bool producer = placement.stage == Placement::kProducer && placement.order == Placement::kProducer;
    if (!producer && (placement.stage < 0 || placement.order < 0))
      return refuse() << "both must be -1, for the producer, or neither may be negative";
    if (placement.stage >= tile::kMaxStages) return refuse() << "a stage must be under " << tile::kMaxStages;
    if (!producer && !orders.insert(placement.order).second)
      return refuse() << "another group has that order";
    for (const int64_t statement : group) place(statements[statement], placement);
  }
  return success();
}

}  // namespace

LogicalResult read_schedules(tile::KernelOp kernel) {
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel))
    if (has_explicit_schedule(loop) && failed(read_schedule(loop))) return failure();
  return success();
}

}  // namespace tlc
