// Asks L2 ahead of time for what a thread will load straight into registers.
//
//  - In a pipelined loop, memory idles while the threads compute, unless other blocks fill the gap. If there
//    are few, each iteration asks for what the next one will load.
//  - ptxas issues no load ahead of an earlier store, so a point that stores between its loads would wait for
//    memory several times. It asks for the later loads' tensors along with its first.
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

// Asks for the tensors that move with some indices, each at the first loop that reads it.
class Prefetcher {
 public:
  explicit Prefetcher(ValueRange indices) : indices_(indices) {}

  // The loads of a loop that walk along lines, and to other ones as the indices move.
  SmallVector<tile::LoadOp> new_streams(ParallelOp loop) {
    return llvm::filter_to_vector(loop.getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
      const ValueRange at = load.getIndices();
      const auto moves = [&](Value index) {
        return llvm::any_of(at, [&](Value subscript) { return depends_on(subscript, index); });
      };
      return is_global(load.getBuffer()) && !at.empty() &&
             contiguous_dim(load.getBuffer()) == std::ssize(at) - 1 &&
             depends_on(at.back(), loop.getBody()->getArguments().back()) && llvm::any_of(indices_, moves) &&
             first_readers_.try_emplace(load.getBuffer(), loop).first->second == loop;
    });
  }

  // Asks where `builder` stands, if `wanted`, with the values that are known before `first` and those of
  // `ahead`.
  void prefetch(ParallelOp loop, Operation* first, OpBuilder builder, mlir::IRMapping ahead, Value wanted) {
    SmallVector<Value> given(loop.getBody()->getArguments());
    llvm::append_range(given, llvm::make_first_range(ahead.getValueMap()));
    ParallelOp twin;
    for (tile::LoadOp load : new_streams(loop)) {
      const auto recipe = recipe_of(load, first, given);
      if (!recipe) continue;
      if (!twin) {
        twin = ParallelOp::create(builder, load.getLoc(), loop.getExtents());
        twin.setLayoutAttr(loop.getLayoutAttr());
        ahead.map(loop.getBody()->getArguments(), twin.getBody()->getArguments());
        builder.setInsertionPointToEnd(twin.getBody());
      }
      for (Operation* op : *recipe) builder.clone(*op, ahead);
      const auto indices =
          llvm::map_to_vector(load.getIndices(), [&](Value at) { return ahead.lookupOrDefault(at); });
      tile::PrefetchOp::create(builder, load.getLoc(), load.getBuffer(), wanted, indices);
    }
  }

 private:
  SmallVector<Value> indices_;
  DenseMap<Value, Operation*> first_readers_;
};

void prefetch_next_iteration(scf::ForOp outer) {
  auto builder = OpBuilder::atBlockBegin(outer.getBody());
  auto next = arith::AddIOp::create(builder, outer.getLoc(), outer.getInductionVar(), outer.getStep());
  auto exists =
      arith::CmpIOp::create(builder, outer.getLoc(), arith::CmpIPredicate::slt, next, outer.getUpperBound());
  mlir::IRMapping ahead;
  ahead.map(outer.getInductionVar(), next);
  Prefetcher prefetcher(outer.getInductionVar());
  for (const ParallelOp loop : llvm::to_vector(outer.getOps<ParallelOp>()))
    prefetcher.prefetch(loop, outer, OpBuilder(outer.getBody(), std::next(loop->getIterator())), ahead,
                        exists);
  if (!exists->use_empty()) return;
  exists.erase();
  next.erase();
}

void prefetch_past_stores(tile::PointsOp points) {
  Prefetcher prefetcher(points.getBody()->getArguments());
  Operation* first_reader = nullptr;
  bool has_stored = false;
  for (ParallelOp loop : llvm::to_vector(points.getOps<ParallelOp>())) {
    if (has_stored) {
      OpBuilder builder(first_reader);
      auto always = arith::ConstantOp::create(builder, loop.getLoc(), builder.getBoolAttr(true));
      prefetcher.prefetch(loop, first_reader, builder, {}, always);
      if (always->use_empty()) always.erase();
    } else if (!prefetcher.new_streams(loop).empty() && first_reader == nullptr) {
      first_reader = loop;
    }
    has_stored |= first_reader != nullptr && llvm::any_of(accesses(loop), [](const Access& access) {
                    return access.writes && is_global(access.root);
                  });
  }
}

}  // namespace

LogicalResult prefetch_loads(tile::KernelOp kernel) {
  if (!kernel.getOverlap().value_or(true) || contains<tile::GemmOp>(kernel)) return success();
  constexpr int64_t kFewThreads = 512;  // of a multiprocessor
  const int64_t few = kFewThreads * target_of(kernel).multiprocessors / consumer_threads(kernel);
  const bool has_few_blocks = typical_blocks(kernel, few) <= few;
  for (tile::RoleOp role : kernel.getOps<tile::RoleOp>()) {
    if (role.getRole() != tile::Role::Consumer) continue;
    for (const scf::ForOp outer : all_in<scf::ForOp>(role))
      if (has_few_blocks && pipeline_of(outer)) prefetch_next_iteration(outer);
    for (const tile::PointsOp points : role.getOps<tile::PointsOp>()) prefetch_past_stores(points);
  }
  return success();
}

}  // namespace tlc
