// Places the statements of each pipelined loop that has no explicit schedule, and checks those that have.
// The planner proposes and the checker decides. It has two proposals:
//
//  - The last of several wgmma products runs one stage late, right after the first. Both then run on the
//    tensor cores while the threads do the work that lies between them in the program.
//  - A cp.async load that no producer runs goes ahead of the rest by num_stages - 1 iterations.
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/schedule/dependences.h"

#include "compiler/tile/rewriting.h"

namespace tlc {
namespace {

// An element read of something that the loop writes happens at one moment, whichever statements use it.
// A statement of its own saves it in a variable, which is versioned like any other buffer.
void pin_down_reads(scf::ForOp loop) {
  for (tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>())) {
    if (load->use_empty() || !writes(loop, load.getBuffer())) continue;
    Operation* next = load;
    while (!is_statement(next) && next->getNextNode() != nullptr) next = next->getNextNode();
    OpBuilder builder(load->getNextNode());
    const auto type = tile::BufferType::get({}, load.getType(), tile::Space::Variable);
    const Value saved = tile::allocate_for(load, type, tile::name_of(load.getBuffer()));
    auto save = tile::StoreOp::create(builder, load.getLoc(), load, saved, ValueRange());
    load.getResult().replaceAllUsesExcept(tile::load_element(builder, load.getLoc(), saved, {}), save);
    while (next->getNextNode() != nullptr && (!placement_of(next) || is_for_producer(next)))
      next = next->getNextNode();
    place_like(save, next);
  }
}

// What feeds or accumulates into the product goes with it, so that its shared operands need no second slot.
bool goes_with(const Statement& statement, tile::GemmOp product) {
  if (is_channel_load(statement.op)) return false;
  if (statement.buffers.contains(tile::root_of(product.getC()))) return true;
  auto copy = dyn_cast<tile::CopyOp>(statement.op);
  return copy && is_fragment(copy.getSource()) && is_shared(copy.getDestination()) &&
         touches(product, tile::root_of(copy.getDestination()));
}

std::optional<std::string> propose_overlap(DependenceGraph& graph, const Statement& first,
                                           const Statement& last) {
  const tile::KernelOp kernel = kernel_of(last.op);
  const int64_t count = std::ssize(graph.statements);
  for (Statement& statement : graph.statements) {
    const bool late = goes_with(statement, cast<tile::GemmOp>(last.op));
    const int64_t phase = late ? 1 : &statement <= &first ? 0 : 2;
    statement.placement = {late ? 1 : 0, phase * count + statement.placement.order};
  }
  if (graph.check()) return "what it accumulates is needed within the iteration";
  int64_t needed = matrix_registers(last.op->getParentOp()) + kScratchRegisters;
  for (const Value buffer : graph.versioned()) {
    if (is_shared(buffer)) return fmt::format("'{}' would have to exist twice", tile::name_of(buffer));
    if (shape_of(buffer).size() > 1) needed += register_count(buffer, consumer_threads(kernel));
  }
  if (needed > register_plan(kernel).consumer)
    return fmt::format("that would take {} registers a thread, of {}", needed,
                       register_plan(kernel).consumer);
  return std::nullopt;
}

void plan_overlap(DependenceGraph& graph, tile::KernelOp kernel) {
  auto products = llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(
      graph.statements, [](const Statement& statement) { return is_wgmma(statement.op); })));
  if (!kernel.getOverlap().value_or(true) || products.size() < 2) return;
  if (products.front()->buffers.contains(tile::root_of(cast<tile::GemmOp>(products.back()->op).getC())))
    return;
  DependenceGraph trial = graph;
  auto in_trial = [&](const Statement* statement) -> auto& {
    return trial.statements[statement - graph.statements.data()];
  };
  if (const std::optional<std::string> reason =
          propose_overlap(trial, in_trial(products.front()), in_trial(products.back()))) {
    mlir::emitRemark(products.back()->op->getLoc())
        << "this product does not overlap the next iteration: " << *reason;
    return;
  }
  graph = std::move(trial);
}

// By default, as many as fit in half of shared memory, up to three.
int64_t stages_for_loads(scf::ForOp loop, ArrayRef<size_t> loads, const DependenceGraph& graph) {
  if (pipeline_of(loop).getNumStages() > 0) return pipeline_of(loop).getNumStages();
  int64_t step_bytes = 1;
  for (const size_t load : loads)
    step_bytes += slot_bytes(tile::root_of(graph.statements[load].op->getOperand(1)));
  int64_t spare = target_of(loop).shared_bytes / blocks_per_sm(kernel_of(loop));
  for (tile::AllocOp alloc : kernel_of(loop).getOps<tile::AllocOp>())
    if (is_shared(alloc)) spare -= slot_bytes(alloc);
  return 4 * step_bytes <= spare ? 3 : step_bytes <= spare ? 2 : 1;
}

void plan_running_ahead(DependenceGraph& graph, scf::ForOp loop) {
  SmallVector<size_t> loads;
  for (auto [index, statement] : llvm::enumerate(graph.statements)) {
    auto copy = dyn_cast<tile::CopyOp>(statement.op);
    if (copy && copy.getUnit() == tile::CopyUnit::CpAsync && !is_channel_load(copy)) loads.push_back(index);
  }
  const int64_t distance = loads.empty() ? 0 : stages_for_loads(loop, loads, graph) - 1;
  if (distance == 0) return;
  for (Statement& statement : graph.statements) statement.placement.stage += distance;
  for (const size_t index : loads) {
    Statement& load = graph.statements[index];
    const Placement in_place = std::exchange(load.placement, Placement{0, 0});
    if (!graph.check()) continue;
    load.placement = in_place;
    mlir::emitRemark(load.op->getLoc())
        << "this load does not run ahead: it depends on the iterations before it";
  }
}

LogicalResult plan(scf::ForOp loop) {
  pin_down_reads(loop);
  DependenceGraph graph(loop);
  if (!has_explicit_schedule(loop)) {
    plan_overlap(graph, kernel_of(loop));
    plan_running_ahead(graph, loop);
  }
  if (const std::optional<Violation> violation = graph.check()) {
    mlir::InFlightDiagnostic error = mlir::emitError(violation->second->getLoc())
                                     << "illegal schedule: " << violation->explanation;
    error.attachNote(violation->first->getLoc()) << "the other statement";
    return error;
  }
  for (const Statement& statement : graph.statements) place(statement.op, statement.placement);
  return success();
}

}  // namespace

LogicalResult plan_stages(tile::KernelOp kernel) {
  for (const scf::ForOp loop : all_in<scf::ForOp>(kernel))
    if (pipeline_of(loop) && failed(plan(loop))) return failure();
  return success();
}

}  // namespace tlc
