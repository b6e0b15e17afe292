// Split-K. When a grid has too few points to fill the GPU, the blocks of a cluster share each point's loop
// of products. They then add their accumulators, which they read from each other's shared memory in a fixed
// order. Each block finishes some of the rows, or else the first runs the rest of the point alone. The
// cost model weighs that against a split over launches.
//
//                                         if rank != 0 { clear %c }
//   scf.for 0..n { tl.gemm ..., %c }      scf.for (this rank's part of 0..n) { tl.gemm ..., %c }
//   epilogue                         ->   tl.copy %c, %parts
//                                         tl.cluster_barrier
//                                         for this rank's rows: %c = the sum of all %parts;  epilogue
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/cost/workload.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/epilogue.h"
#include "compiler/select/split_over_launches.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

Deal deal_by_choice(tile::KernelOp kernel, const SumLoop& sum, bool may_use_clusters) {
  // Each part would repeat the products of other loops.
  const bool is_whole_work = all_in<tile::GemmOp>(kernel).size() == all_in<tile::GemmOp>(sum.loop).size();
  const bool may_add_launches =
      is_whole_work && !kernel.getWorkspaceSplits() && !launch_split_obstacle(kernel, sum);
  may_use_clusters &= is_one_wave(kernel);
  if (!may_use_clusters && !may_add_launches) return {};
  KernelWorkload work = workload_of(kernel);
  if (work.is_guess) return {};
  // A block that finishes alone reads each part whole.
  const bool is_shared_out = has_elementwise_epilogue(sum.loop, sum.accumulators.getArrayRef());
  for (const Value accumulator : sum.accumulators)
    work.sum_bytes += static_cast<double>(tile::buffer_type(accumulator).elements() *
                                          element_bytes(accumulator) * (is_shared_out ? 1 : 2));
  const int parts = is_shared_out ? kMaxClusterBlocks : 2;
  const Target& target = target_of(kernel);
  return best_deal(
      work, {.parts = may_use_clusters ? parts : 1, .splits = may_add_launches ? target.multiprocessors : 1},
      target);
}

// Rows lie in one piece, and a few words apart so that an accumulator reaches them without bank conflicts.
Value allocate_exchange(Operation* user, Value accumulator, int64_t rows) {
  const bool is_swapped = llvm::any_of(all_in<tile::GemmOp>(user), std::mem_fn(&tile::GemmOp::getSwapped));
  SmallVector<int64_t> shape(shape_of(accumulator));
  shape.front() = rows;
  shape.back() = static_cast<int64_t>(llvm::alignTo(shape.back(), 16, is_swapped ? 4 : 8));
  const Value exchange =
      tile::allocate_for(user, tile::BufferType::get(shape, element_of(accumulator), tile::Space::Shared),
                         accumulator, "_parts");
  set_layout(exchange, linear_layout(shape, static_cast<int>(shape.size()) - 1), "read by other blocks");
  return exchange;
}

// With `is_first`, only the first block runs this, and has its own part at hand.
void add_parts(OpBuilder& builder, Location location, Value accumulator, Value exchange, int parts,
               bool is_first) {
  SmallVector<Value> terms;
  for (int rank = 0; rank < parts; ++rank)
    terms.push_back(is_first && rank == 0
                        ? accumulator
                        : tile::PeerOp::create(builder, location, exchange.getType(), exchange, rank));
  tile::build_parallel(builder, location, shape_of(accumulator), [&](ValueRange indices) {
    Value sum = tile::load_element(builder, location, terms.front(), indices);
    for (const Value term : llvm::drop_begin(terms))
      sum = tile::combine(builder, location, tile::Reduction::Sum, element_of(accumulator), sum,
                          tile::load_element(builder, location, term, indices));
    tile::store_element(builder, location, sum, accumulator, indices);
  });
}

void split(tile::KernelOp kernel, int parts) {
  const SumLoop candidate = SumLoop::of(kernel);
  kernel.setSplitK(parts);
  kernel.setCluster(parts);
  kernel.setPersistence(tile::Persistence::Off);
  scf::ForOp loop = candidate.loop;
  const Location location = loop.getLoc();
  Block* body = loop->getBlock();
  OpBuilder builder(loop);
  const Value rank = tile::ClusterRankOp::create(builder, location, builder.getI64Type());
  const Value zero = tile::index_constant(builder, location, 0);
  const Value helps = arith::CmpIOp::create(builder, location, arith::CmpIPredicate::ne, rank, zero);
  const bool is_elementwise = has_elementwise_epilogue(loop, candidate.accumulators.getArrayRef());
  candidate.narrow(rank, tile::index_constant(builder, location, parts));

  builder.setInsertionPointAfter(loop);
  auto barrier = tile::ClusterBarrierOp::create(builder, location);
  OpBuilder sending(barrier);
  if (!is_elementwise)
    sending.setInsertionPointToStart(scf::IfOp::create(sending, location, helps).thenBlock());
  for (const Value accumulator : candidate.accumulators) {
    const int64_t rows = is_elementwise ? parts * layout_of_share(accumulator, parts).extent(0)
                                        : shape_of(accumulator).front();
    const Value exchange = allocate_exchange(loop, accumulator, rows);
    tile::build_copy_loop(sending, location, accumulator, exchange);
    add_parts(builder, location, accumulator, exchange, parts, !is_elementwise);
  }
  const auto rest = llvm::make_range(std::next(barrier->getIterator()), body->end());
  if (is_elementwise)
    return share_epilogue(&*llvm::find_if(rest, llvm::IsaPred<tile::ParallelOp>), rank, parts,
                          layout_of_share(candidate.accumulators.front(), parts));
  builder.setInsertionPointAfter(barrier);
  auto alone = scf::IfOp::create(
      builder, location, arith::CmpIOp::create(builder, location, arith::CmpIPredicate::eq, rank, zero));
  alone.thenBlock()->getOperations().splice(alone.thenYield()->getIterator(), body->getOperations(),
                                            std::next(alone->getIterator()), body->end());
}

}  // namespace

LogicalResult split_products(tile::KernelOp kernel, const Budget& budget) {
  const SumLoop sum = SumLoop::of(kernel);
  const bool may_use_clusters = !is_persistent(kernel) && cluster_size(kernel) == 1;
  Deal deal{.parts = split_parts(kernel),
            .splits = static_cast<int>(kernel.getWorkspaceSplits().value_or(1))};
  if (sum.loop && !kernel.getSplitK() && deal.splits == 1 && !budget.closed())
    deal = deal_by_choice(kernel, sum, may_use_clusters);
  kernel.setSplitK(1);
  if (deal.splits > 1) {
    const std::optional<std::string> obstacle = launch_split_obstacle(kernel, sum);
    if (!obstacle && !budget.closed()) split_over_launches(kernel, deal.splits);
    if (obstacle) remark(kernel.getLoc(), "workspace_splits") << "the product is not split: " << *obstacle;
    return success();
  }
  if (deal.parts == 1) return success();
  if (!sum.loop || !may_use_clusters) {
    remark(kernel.getLoc(), "split_k")
        << "the product is not split: "
        << (may_use_clusters ? sum.obstacle : "the kernel asks for persistence or a cluster");
    return success();
  }
  budget.grant({{.change = [&](const mlir::IRMapping& to) { split(mapped(to, kernel), deal.parts); },
                 .location = kernel.getLoc(),
                 .technique = "split_k",
                 .refusal = "the product is not split"}});
  return success();
}

}  // namespace tlc
