// Split-K. When a grid has too few points to fill the GPU, the blocks of a cluster share each point's loop
// of products. They then add their accumulators, which they read from each other's shared memory in a fixed
// order. Each block finishes some of the rows, or else the first runs the rest of the point alone.
//
//                                         if rank != 0 { clear %c }
//   scf.for 0..n { tl.gemm ..., %c }      scf.for (this rank's part of 0..n) { tl.gemm ..., %c }
//   epilogue                         ->   tl.copy %c, %parts
//                                         tl.cluster_barrier
//                                         for this rank's rows: %c = the sum of all %parts;  epilogue
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/cost/workload.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/epilogue.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

struct Candidate {
  scf::ForOp loop;
  llvm::SetVector<Value> accumulators;
  std::string obstacle;
};

bool has_outside_effects(Operation* op) {
  return contains<tile::PrintOp, tile::CheckOp>(op) || llvm::any_of(accesses(op), [](const Access& access) {
           return access.writes && is_global(access.root);
         });
}

Candidate find_candidate(tile::KernelOp kernel) {
  if (is_persistent(kernel) || cluster_size(kernel) > 1)
    return {.obstacle = "the kernel asks for persistence or a cluster"};
  Candidate found;
  for (const scf::ForOp loop : points_of(kernel).getOps<scf::ForOp>())
    if (pipeline_of(loop) && contains<tile::GemmOp>(loop)) found.loop = loop;
  if (!found.loop) return {.obstacle = "the kernel has no outermost pipelined loop of products"};
  // Every block repeats what precedes the loop.
  for (Operation* op = found.loop; op != nullptr; op = op->getPrevNode())
    if (has_outside_effects(op)) return {.obstacle = "something is stored or printed before the loop ends"};
  for (const Access& access : accesses(found.loop)) {
    if (!writes(found.loop, access.root)) continue;
    const Liveness liveness(access.root);
    if (liveness.fate(found.loop) != Fate::Read && !liveness.is_live_after(found.loop)) continue;
    auto gemm = dyn_cast<tile::GemmOp>(access.op);
    if (!gemm || gemm.getC() != access.root || gemm.getClear())
      return {.obstacle = fmt::format("'{}' passes between iterations and is no plain accumulator",
                                      tile::name_of(access.root))};
    found.accumulators.insert(access.root);
  }
  return found;
}

int parts_by_choice(tile::KernelOp kernel, const Candidate& candidate) {
  if (!is_one_wave(kernel)) return 1;
  KernelWorkload work = workload_of(kernel);
  if (work.is_guess) return 1;
  // A block that finishes alone reads each part whole.
  const bool is_shared_out = has_elementwise_epilogue(candidate.loop, candidate.accumulators.getArrayRef());
  for (const Value accumulator : candidate.accumulators)
    work.sum_bytes += static_cast<double>(tile::buffer_type(accumulator).elements() *
                                          element_bytes(accumulator) * (is_shared_out ? 1 : 2));
  return best_deal(work, {.parts = is_shared_out ? kMaxClusterBlocks : 2}, target_of(kernel)).parts;
}

void narrow_to_part(scf::ForOp loop, Value rank, int parts) {
  OpBuilder builder(loop);
  const Location location = loop.getLoc();
  const Value span =
      builder.createOrFold<arith::SubIOp>(location, loop.getUpperBound(), loop.getLowerBound());
  const Value stride = builder.createOrFold<arith::MulIOp>(location, loop.getStep(),
                                                           tile::index_constant(builder, location, parts));
  const Value steps = builder.createOrFold<arith::CeilDivSIOp>(
      location,
      builder.createOrFold<arith::MaxSIOp>(location, span, tile::index_constant(builder, location, 0)),
      stride);
  const Value length = builder.createOrFold<arith::MulIOp>(location, steps, loop.getStep());
  const Value start = builder.createOrFold<arith::AddIOp>(
      location, builder.createOrFold<arith::MulIOp>(location, rank, length), loop.getLowerBound());
  loop.setLowerBound(start);
  loop.setUpperBound(builder.createOrFold<arith::MinSIOp>(
      location, builder.createOrFold<arith::AddIOp>(location, start, length), loop.getUpperBound()));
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
  const Candidate candidate = find_candidate(kernel);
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
  OpBuilder clearing = scf::IfOp::create(builder, location, helps, false).getThenBodyBuilder();
  const bool is_elementwise = has_elementwise_epilogue(loop, candidate.accumulators.getArrayRef());
  narrow_to_part(loop, rank, parts);

  builder.setInsertionPointAfter(loop);
  auto barrier = tile::ClusterBarrierOp::create(builder, location);
  OpBuilder sending(barrier);
  if (!is_elementwise)
    sending.setInsertionPointToStart(scf::IfOp::create(sending, location, helps).thenBlock());
  for (const Value accumulator : candidate.accumulators) {
    const int64_t rows = is_elementwise ? parts * layout_of_share(accumulator, parts).extent(0)
                                        : shape_of(accumulator).front();
    const Value exchange = allocate_exchange(loop, accumulator, rows);
    const Value nothing = arith::ConstantOp::create(
        clearing, location, clearing.getZeroAttr(tile::scalar_type(element_of(accumulator))));
    tile::FillOp::create(clearing, location, nothing, accumulator);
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
  const bool asked = split_parts(kernel) > 1;
  if (kernel.getSplitK() && !asked) return success();
  const Candidate candidate = find_candidate(kernel);
  if (!candidate.loop && asked)
    remark(kernel.getLoc(), "split_k") << "the product is not split: " << candidate.obstacle;
  const int parts = !candidate.loop ? 1 : asked ? split_parts(kernel) : parts_by_choice(kernel, candidate);
  kernel.setSplitK(1);
  if (parts == 1) return success();
  budget.grant({{.change = [&](const mlir::IRMapping& to) { split(mapped(to, kernel), parts); },
                 .location = kernel.getLoc(),
                 .technique = "split_k",
                 .refusal = "the product is not split"}});
  return success();
}

}  // namespace tlc
