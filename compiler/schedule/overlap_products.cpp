// Lets the tensor cores work while the threads do, in each pipelined loop that has no explicit schedule. The
// planner proposes, and the checker and the budget decide. There are two proposals:
//
//  - The last of several asynchronous products runs one stage late, right after the first. Both then run
//    on the tensor cores while the threads do the work that lies between them in the program.
//  - If that product starts afresh from a shared tile that the warpgroups fill together, it runs late but
//    ahead of the products that follow the work. These cover the use of its result, and no warpgroup waits
//    for another's part of the tile.
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/schedule/dependences.h"

namespace tlc {
namespace {

bool is_product(const Statement& statement) { return tile::is_asynchronous_product(statement.op); }

std::optional<std::string> propose_overlap(DependenceGraph& graph, const Statement& first,
                                           const Statement& last) {
  const Value accumulator = tile::root_of(cast<tile::GemmOp>(last.op).getC());
  const int64_t count = std::ssize(graph.statements);
  for (Statement& statement : graph.statements) {
    const bool late = statement.buffers.contains(accumulator) && !is_channel_load(statement.op);
    const int64_t phase = late ? 1 : &statement <= &first ? 0 : 2;
    statement.placement = {late ? 1 : 0, phase * count + statement.placement.order};
  }
  if (graph.check()) return "what it accumulates is needed within the iteration";
  return std::nullopt;
}

// If `last` suits the second proposal, what it must precede: the first product that follows work on an
// earlier one, and the filling of its operand.
const Statement* find_cover(const DependenceGraph& graph, const Statement& first, const Statement& last) {
  auto gemm = cast<tile::GemmOp>(last.op);
  const Value operand = tile::root_of(gemm.getA());
  const auto fills = [&](const Statement& statement) { return statement.buffers.lookup(operand); };
  const auto* filler = std::find_if(&first, &last, fills);
  if (!gemm.getClear() || !is_shared(operand) || filler == &last || !graph.can_version(operand) ||
      llvm::any_of(accesses(filler->op), [](const Access& access) { return is_global(access.root); }))
    return nullptr;
  const auto* work = std::find_if(
      &first, &last, [](const Statement& statement) { return isa<tile::ParallelOp>(statement.op); });
  const auto* cover = std::find_if(work, &last, is_product);
  return cover == &last ? nullptr : std::min(cover, filler);
}

std::optional<std::string> propose_exchange(DependenceGraph& graph, const Statement& cover,
                                            const Statement& last) {
  auto gemm = cast<tile::GemmOp>(last.op);
  const Value operand = tile::root_of(gemm.getA());
  const int64_t early = 2 * cover.placement.order;
  for (Statement& statement : graph.statements) {
    const bool late = &statement >= &last && statement.buffers.contains(tile::root_of(gemm.getC()));
    statement.placement = {late ? 1 : 0, &statement == &last ? early : 2 * statement.placement.order + 1};
  }
  if (graph.check() || llvm::any_of(graph.versioned(), [&](Value buffer) { return buffer != operand; }))
    return "what it reads or gives is needed within the iteration";
  return std::nullopt;
}

// The claims are alternatives, the best first.
SmallVector<Claim, 2> propose(scf::ForOp loop) {
  DependenceGraph graph(loop);
  const auto products =
      llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(graph.statements, is_product)));
  if (products.size() < 2) return {};
  const Statement& first = *products.front();
  const Statement& last = *products.back();
  auto gemm = cast<tile::GemmOp>(last.op);
  if (first.buffers.contains(tile::root_of(gemm.getC()))) return {};
  const std::string refusal = "this product does not overlap the next iteration";
  const Statement* cover = find_cover(graph, first, last);
  const bool exchanges = cover != nullptr;
  if (const auto reason =
          exchanges ? propose_exchange(graph, *cover, last) : propose_overlap(graph, first, last)) {
    remark(gemm.getLoc(), "overlap") << refusal << ": " << *reason;
    return {};
  }
  const auto claim = [&](bool versions_operand) {
    const auto change = [=](const mlir::IRMapping& to) {
      for (const Statement& statement : graph.statements)
        place(to.lookupOrDefault(statement.op), statement.placement);
      mapped(to, gemm).setVersionedOperand(versions_operand);
      if (exchanges) alloc_of(mapped(to, gemm).getA()).setExchanged(true);
    };
    return Claim{.change = change, .location = gemm.getLoc(), .technique = "overlap", .refusal = refusal};
  };
  if (exchanges) return {claim(true)};
  const Value operand = tile::root_of(gemm.getA());
  if (is_shared(operand) && writes(loop, operand) && graph.can_version(operand))
    return {claim(true), claim(false)};
  return {claim(false)};
}

}  // namespace

LogicalResult overlap_products(tile::KernelOp kernel, const Budget& budget) {
  if (!kernel.getOverlap().value_or(true) || budget.closed()) return success();
  // ptxas cannot spill what a running product uses.
  constexpr Reserve kReserve{.insists_on_scratch = true};
  SmallVector<Claim> claims;
  for (const scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    if (!pipeline_of(loop) || has_explicit_schedule(loop)) continue;
    const SmallVector<Claim, 2> choices = propose(loop);
    if (choices.empty()) continue;
    claims.push_back(choices.size() > 1 && budget.obstacle(choices.front(), kReserve) ? choices.back()
                                                                                      : choices.front());
  }
  budget.grant(claims, kReserve);
  return success();
}

}  // namespace tlc
