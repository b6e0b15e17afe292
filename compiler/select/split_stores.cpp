// An accumulator gives each thread pairs of elements, and a loop that stores them as it computes them waits
// for each of its loads in turn. So the loop only computes, and a copy, which TMA may run, stores.
//
//   tl.parallel {                                  tl.parallel { t(i, j) = c(i, j) + R(m + i, n + j) }
//     Y(m + i, n + j) =                    ->      tl.copy %t, %Y[m, n]
//         c(i, j) + R(m + i, n + j)
//   }
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/boxes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

// Whether the loop is the last to read an accumulator of its own shape, whose registers its results can take.
bool consumes_accumulator(tile::ParallelOp loop) {
  return llvm::any_of(accesses(loop), [&](const Access& read) {
    if (read.writes || !is_fragment(read.root) || shape_of(read.root) != loop.getExtents()) return false;
    const bool accumulates = llvm::any_of(accesses_to(read.root), [](const Access& write) {
      auto gemm = dyn_cast<tile::GemmOp>(write.op);
      return write.writes && gemm && gemm.getUnit();
    });
    return accumulates && llvm::equal(indices_of(read.op), loop.getBody()->getArguments()) &&
           !Liveness(read.root).is_live_after(loop);
  });
}

bool only_copies(tile::StoreOp store) {
  auto rounding = store.getValue().getDefiningOp<arith::TruncFOp>();
  return (rounding ? rounding.getIn() : store.getValue()).getDefiningOp<tile::LoadOp>() != nullptr;
}

// The box of a tensor that the loop ends by filling, if a copy should do that.
Value stored_box(tile::ParallelOp loop) {
  auto store = loop.getBody()->empty() ? nullptr : dyn_cast<tile::StoreOp>(loop.getBody()->back());
  if (!store || !is_global(store.getBuffer()) || element_bytes(store.getBuffer()) > 4 || only_copies(store) ||
      placement_of(loop) || !consumes_accumulator(loop))
    return {};
  if (llvm::any_of(accesses(loop),
                   [](const Access& access) { return access.writes && is_fragment(access.root); }))
    return {};
  tile::hoist_invariants(loop);
  OpBuilder builder(loop);
  return box_at(builder, store.getLoc(), store.getBuffer(), store.getIndices(), loop.getBody(),
                loop.getExtents());
}

void split(tile::ParallelOp loop, Value box) {
  auto store = cast<tile::StoreOp>(loop.getBody()->back());
  const Value results = tile::allocate_for(
      loop, tile::BufferType::get(loop.getExtents(), element_of(box), tile::Space::Fragment), box,
      "_results");
  store.getBufferMutable().assign(results);
  store.getIndicesMutable().assign(loop.getBody()->getArguments());
  OpBuilder builder(loop->getBlock(), std::next(loop->getIterator()));
  tile::CopyOp::create(builder, store.getLoc(), results, box);
}

}  // namespace

LogicalResult split_stores(tile::KernelOp kernel, const Budget& budget) {
  if (split_parts(kernel) > 1) return success();
  SmallVector<Claim> claims;
  for (const tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel)) {
    const Value box = stored_box(loop);
    if (!box) continue;
    claims.push_back(
        {.change = [=](const mlir::IRMapping& to) { split(mapped(to, loop), to.lookupOrDefault(box)); },
         .location = loop->getLoc(),
         .technique = "tma",
         .refusal = "this loop stores its results itself"});
  }
  budget.grant(claims);
  return success();
}

}  // namespace tlc
