// Split-K. When a grid has too few points to fill the GPU, the blocks of a cluster share each point's loop
// of products. The first block then adds the others' accumulators, which it reads from their shared
// memory in a fixed order, and runs the rest of the point alone. No workspace is needed.
//
//                                         if rank != 0 { clear %c }
//   scf.for 0..n { tl.gemm ..., %c }      scf.for (this rank's part of 0..n) { tl.gemm ..., %c }
//   epilogue                         ->   if rank != 0 { tl.copy %c, %parts }
//                                         tl.cluster_barrier
//                                         if rank == 0 { %c += each peer's %parts;  epilogue }
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

// Each part should outlast the filling of its pipeline and the exchange.
constexpr int64_t kLeastSteps = 8;
// Larger clusters cannot use every multiprocessor.
constexpr int kMostPartsByChoice = 2;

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

int parts_by_choice(tile::KernelOp kernel, scf::ForOp loop) {
  const int64_t multiprocessors = target_of(kernel).multiprocessors;
  int64_t points = 1;
  for (const Value extent : kernel.getGrid())
    points = std::min(
        multiprocessors,
        points * std::clamp<int64_t>(Ranges::typical(extent).value_or(multiprocessors), 1, multiprocessors));
  const std::optional<int64_t> low = Ranges::typical(loop.getLowerBound());
  const std::optional<int64_t> high = Ranges::typical(loop.getUpperBound());
  const int64_t steps =
      low && high ? (*high - *low) / mlir::getConstantIntValue(loop.getStep()).value_or(1) : 0;
  return static_cast<int>(
      std::clamp<int64_t>(std::min(multiprocessors / points, steps / kLeastSteps), 1, kMostPartsByChoice));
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

void add_peers(OpBuilder& builder, Location location, Value accumulator, Value exchange, int parts) {
  SmallVector<Value> peers;
  for (int rank = 1; rank < parts; ++rank)
    peers.push_back(tile::PeerOp::create(builder, location, exchange.getType(), exchange, rank));
  tile::build_parallel(builder, location, shape_of(accumulator), [&](ValueRange indices) {
    Value sum = tile::load_element(builder, location, accumulator, indices);
    for (const Value peer : peers)
      sum = tile::combine(builder, location, tile::Reduction::Sum, element_of(accumulator), sum,
                          tile::load_element(builder, location, peer, indices));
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
  const Value finishes = arith::CmpIOp::create(builder, location, arith::CmpIPredicate::eq, rank, zero);
  OpBuilder clearing = scf::IfOp::create(builder, location, helps, false).getThenBodyBuilder();
  narrow_to_part(loop, rank, parts);

  builder.setInsertionPointAfter(loop);
  OpBuilder sending = scf::IfOp::create(builder, location, helps, false).getThenBodyBuilder();
  tile::ClusterBarrierOp::create(builder, location);
  auto rest = scf::IfOp::create(builder, location, finishes, false);
  OpBuilder adding = rest.getThenBodyBuilder();
  for (const Value accumulator : candidate.accumulators) {
    const Value exchange = tile::allocate_like(loop, accumulator, tile::Space::Shared, "_parts");
    const Value nothing = arith::ConstantOp::create(
        clearing, location, clearing.getZeroAttr(tile::scalar_type(element_of(accumulator))));
    tile::FillOp::create(clearing, location, nothing, accumulator);
    tile::CopyOp::create(sending, location, accumulator, exchange);
    add_peers(adding, location, accumulator, exchange, parts);
  }
  rest.thenBlock()->getOperations().splice(rest.thenYield()->getIterator(), body->getOperations(),
                                           std::next(rest->getIterator()), body->end());
}

}  // namespace

LogicalResult split_products(tile::KernelOp kernel, const Budget& budget) {
  const bool asked = split_parts(kernel) > 1;
  if (kernel.getSplitK() && !asked) return success();
  const Candidate candidate = find_candidate(kernel);
  if (!candidate.loop && asked)
    remark(kernel.getLoc(), "split_k") << "the product is not split: " << candidate.obstacle;
  const int parts = !candidate.loop ? 1
                    : asked         ? split_parts(kernel)
                                    : parts_by_choice(kernel, candidate.loop);
  kernel.setSplitK(1);
  if (parts == 1) return success();
  budget.grant({{.change = [&](const mlir::IRMapping& to) { split(mapped(to, kernel), parts); },
                 .location = kernel.getLoc(),
                 .technique = "split_k",
                 .refusal = "the product is not split"}});
  return success();
}

}  // namespace tlc
