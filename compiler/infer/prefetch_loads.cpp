// In a pipelined loop whose loads go straight to registers, memory idles while the threads compute, unless
// other blocks fill the gap. If there are few, each iteration asks L2 for what the next one will load.
//
//   scf.for %n {                              scf.for %n {
//     tl.parallel { x(j) = X(n, j) }    ->      tl.parallel { x(j) = X(n, j) }
//   }                                           tl.parallel { tl.prefetch X(n + 1, j) }
//                                             }
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/infer/recipes.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using tile::ParallelOp;

// Whether the load walks along the lines of a tensor, and to other ones in each iteration of `outer`.
bool streams(tile::LoadOp load, ParallelOp loop, scf::ForOp outer) {
  const ValueRange at = load.getIndices();
  return is_global(load.getBuffer()) && !at.empty() &&
         contiguous_dim(load.getBuffer()) == std::ssize(at) - 1 &&
         depends_on(at.back(), loop.getBody()->getArguments().back()) &&
         llvm::any_of(at, [&](Value index) { return depends_on(index, outer.getInductionVar()); });
}

void prefetch_for(ParallelOp loop, scf::ForOp outer, DenseMap<Value, Operation*>& first_readers) {
  SmallVector<Value> given(loop.getBody()->getArguments());
  given.push_back(outer.getInductionVar());
  OpBuilder builder(loop->getBlock(), std::next(loop->getIterator()));
  mlir::IRMapping ahead;
  Value exists;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>()) {
    const auto recipe = streams(load, loop, outer) ? recipe_of(load, outer, given) : std::nullopt;
    if (!recipe || first_readers.try_emplace(load.getBuffer(), loop).first->second != loop) continue;
    const Location location = load.getLoc();
    if (!exists) {
      const Value next = arith::AddIOp::create(builder, location, outer.getInductionVar(), outer.getStep());
      exists =
          arith::CmpIOp::create(builder, location, arith::CmpIPredicate::slt, next, outer.getUpperBound());
      auto twin = ParallelOp::create(builder, location, loop.getExtents());
      twin.setLayoutAttr(loop.getLayoutAttr());
      ahead.map(outer.getInductionVar(), next);
      ahead.map(loop.getBody()->getArguments(), twin.getBody()->getArguments());
      builder.setInsertionPointToEnd(twin.getBody());
    }
    for (Operation* op : *recipe) builder.clone(*op, ahead);
    const auto indices =
        llvm::map_to_vector(load.getIndices(), [&](Value at) { return ahead.lookupOrDefault(at); });
    tile::PrefetchOp::create(builder, location, load.getBuffer(), exists, indices);
  }
}

}  // namespace

LogicalResult prefetch_loads(tile::KernelOp kernel) {
  constexpr int64_t kFewThreads = 512;  // of a multiprocessor
  const int64_t few = kFewThreads * target_of(kernel).multiprocessors / consumer_threads(kernel);
  if (!kernel.getOverlap().value_or(true) || contains<tile::GemmOp>(kernel) ||
      typical_blocks(kernel, few) > few)
    return success();
  for (scf::ForOp outer : all_in<scf::ForOp>(kernel)) {
    if (!pipeline_of(outer) || outer->getParentOfType<tile::RoleOp>().getRole() != tile::Role::Consumer)
      continue;
    DenseMap<Value, Operation*> first_readers;
    for (const ParallelOp loop : llvm::to_vector(outer.getOps<ParallelOp>()))
      prefetch_for(loop, outer, first_readers);
  }
  return success();
}

}  // namespace tlc
