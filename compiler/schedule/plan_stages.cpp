// Gives every statement of a pipelined loop its placement. A cp.async load that no producer runs goes ahead
// of the rest by num_stages - 1 iterations. With one slot, it starts as soon as the slot's last reader has
// ended.
//
//   tl.copy %A[...], %a by cp_async        tl.copy %A[...], %a by cp_async {placement = <0, 0>}
//   tl.gemm %a, %b, %c                ->   tl.gemm %a, %b, %c {placement = <2, 1>}
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/schedule/dependences.h"

namespace tlc {
namespace {

struct Depth {
  int64_t usual_stages;        // for a loop that does not say
  bool refills_early = false;  // with one stage; such tiles are all live at once
};

bool is_own_load(Operation* op) { return tile::queue_of(op) == tile::Queue::CpAsync && !is_channel_load(op); }

void plan_refilling(DependenceGraph& graph, ArrayRef<size_t> loads) {
  std::vector<Statement>& statements = graph.statements;
  if (llvm::any_of(statements, [](const Statement& statement) { return statement.placement.stage > 0; }))
    return;
  for (Statement& statement : statements) statement.placement = {1, 2 * statement.placement.order + 1};
  for (const size_t index : loads) {
    const Value tile = tile::root_of(cast<tile::CopyOp>(statements[index].op).getDestination());
    const auto last = llvm::find_if(llvm::reverse(statements), [&](const Statement& statement) {
      return statement.buffers.contains(tile);
    });
    const Placement early =
        last == statements.rbegin() ? Placement{1, 0} : Placement{0, last->placement.order + 1};
    const Placement in_place = std::exchange(statements[index].placement, early);
    if (graph.check() || !graph.versioned().empty()) statements[index].placement = in_place;
  }
}

void plan_running_ahead(DependenceGraph& graph, ArrayRef<size_t> loads, int64_t distance) {
  for (Statement& statement : graph.statements) statement.placement.stage += distance;
  for (const size_t index : loads) {
    Statement& load = graph.statements[index];
    const Placement in_place = std::exchange(load.placement, Placement{0, 0});
    if (!graph.check()) continue;
    load.placement = in_place;
    remark(load.op->getLoc(), "num_stages")
        << "this load does not run ahead: it depends on the iterations before it";
  }
}

int64_t stages_of(scf::ForOp loop, Depth depth) {
  return pipeline_of(loop).getNumStages() > 0 ? pipeline_of(loop).getNumStages() : depth.usual_stages;
}

void plan(scf::ForOp loop, Depth depth) {
  DependenceGraph graph(loop);
  SmallVector<size_t> loads;
  for (auto [index, statement] : llvm::enumerate(graph.statements))
    if (is_own_load(statement.op)) loads.push_back(index);
  if (!loads.empty() && stages_of(loop, depth) > 1)
    plan_running_ahead(graph, loads, stages_of(loop, depth) - 1);
  else if (!loads.empty() && depth.refills_early)
    plan_refilling(graph, loads);
  // Each step above has been checked, so this only moves the channels' loads to their readers.
  graph.check();
  graph.write();
}

}  // namespace

LogicalResult plan_stages(tile::KernelOp kernel, const Budget& budget) {
  SmallVector<scf::ForOp> loops = all_in<scf::ForOp>(kernel);
  llvm::erase_if(loops, [](scf::ForOp loop) { return !pipeline_of(loop) || has_explicit_schedule(loop); });
  const auto planned = [&](Depth depth) {
    return Claim{[=](const mlir::IRMapping& to) {
      for (const scf::ForOp loop : loops) plan(mapped(to, loop), depth);
    }};
  };
  const auto has_loads_at = [&](int64_t stages, Depth depth) {
    return llvm::any_of(loops, [&](scf::ForOp loop) {
      return stages_of(loop, depth) == stages &&
             llvm::any_of(llvm::make_pointer_range(*loop.getBody()), is_own_load);
    });
  };
  const auto fits = [&](Depth depth) {
    const bool is_deep = depth.usual_stages > 2;
    const Usage usage =
        budget.usage(planned(depth), {.slots = is_deep ? 2 : 1, .staging = is_deep}).value_or(Usage());
    return usage.fits();
  };

  constexpr int64_t kUsualStages = 3;
  Depth depth{budget.closed().value_or(Reserve{.slots = kUsualStages}).slots};
  if (!budget.closed()) {
    while (depth.usual_stages > 1 && has_loads_at(0, {0}) && !fits(depth)) --depth.usual_stages;
    depth.refills_early = has_loads_at(1, depth) && fits({depth.usual_stages, true});
  }
  planned(depth).change({});
  return success();
}

}  // namespace tlc
