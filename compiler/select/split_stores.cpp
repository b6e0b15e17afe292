// An accumulator gives each thread pairs of elements, and a loop that stores them as it computes them waits
// for each of its loads in turn. So the loop only computes, and a copy, which TMA may run, stores.
//
//   tl.parallel {                                  tl.parallel { t(i, j) = c(i, j) + R(m + i, n + j) }
//     Y(m + i, n + j) =                    ->      tl.copy %t, %Y[m, n]
//         c(i, j) + R(m + i, n + j)
//   }
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/schedule/placement.h"
#include "compiler/select/boxes.h"
#include "compiler/tile/rewriting.h"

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

void split(tile::ParallelOp loop) {
  auto store = loop.getBody()->empty() ? nullptr : dyn_cast<tile::StoreOp>(loop.getBody()->back());
  if (!store || !is_global(store.getBuffer()) || element_bytes(store.getBuffer()) > 4 || only_copies(store) ||
      placement_of(loop) || !consumes_accumulator(loop))
    return;
  if (llvm::any_of(accesses(loop),
                   [](const Access& access) { return access.writes && is_fragment(access.root); }))
    return;
  tile::hoist_invariants(loop);
  OpBuilder builder(loop);
  const Value box = box_at(builder, store.getLoc(), store.getBuffer(), store.getIndices(), loop.getBody(),
                           loop.getExtents());
  if (!box) return;
  const Value results = tile::allocate_for(
      loop, tile::BufferType::get(loop.getExtents(), element_of(box), tile::Space::Fragment),
      tile::name_of(box) + "_results");
  store.getBufferMutable().assign(results);
  store.getIndicesMutable().assign(loop.getBody()->getArguments());
  builder.setInsertionPointAfter(loop);
  tile::CopyOp::create(builder, store.getLoc(), results, box);
}

}  // namespace

LogicalResult split_stores(tile::KernelOp kernel) {
  if (split_parts(kernel) > 1) return success();
  for (const tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel)) split(loop);
  return success();
}

}  // namespace tlc
