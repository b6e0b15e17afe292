// A parallel loop that only fills a shared tile from a tensor is a copy, however it finds its elements. As
// one, it can run ahead on the producer, by cp.async.
//
//   tl.parallel [64, 128] {                        %rows = tl.gather %V {
//     v(j, d) = j < n ? V(table(j), d) : 0    ->     tl.element [table(j), d] if j < n
//   }                                              }
//                                                  tl.copy %rows, %v
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/vectors.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/copies.h"
#include "compiler/select/gathers.h"
#include "compiler/tile/placement.h"
#include "mlir/Transforms/RegionUtils.h"

namespace tlc {
namespace {

struct Gather {
  tile::StoreOp store;
  tile::LoadOp load;
  arith::SelectOp choice;  // between the element and zero; may be null
};

bool is_zero(Value value) {
  return mlir::matchPattern(value, mlir::m_PosZeroFloat()) || mlir::isZeroInteger(value);
}

bool only_finds_indices(Operation& op) {
  auto load = dyn_cast<tile::LoadOp>(op);
  if (load) return is_global(load.getBuffer()) && !writes(kernel_of(load), load.getBuffer());
  return op.getNumRegions() == 0 && mlir::isMemoryEffectFree(&op);
}

std::optional<Gather> match(tile::ParallelOp loop) {
  Block& body = *loop.getBody();
  Gather found{body.empty() ? nullptr : dyn_cast<tile::StoreOp>(body.back())};
  if (!found.store || !llvm::all_of(llvm::drop_end(body), only_finds_indices)) return std::nullopt;
  const Value tile = found.store.getBuffer();
  if (!is_shared(tile) || shape_of(tile) != loop.getExtents()) return std::nullopt;
  for (auto [stored, index, extent] :
       llvm::zip_equal(found.store.getIndices(), body.getArguments(), loop.getExtents()))
    if (extent > 1 && stored != index) return std::nullopt;

  Value element = found.store.getValue();
  found.choice = element.getDefiningOp<arith::SelectOp>();
  if (found.choice && is_zero(found.choice.getFalseValue()))
    element = found.choice.getTrueValue();
  else if (found.choice && is_zero(found.choice.getTrueValue()))
    element = found.choice.getFalseValue();
  found.load = element.getDefiningOp<tile::LoadOp>();
  const bool is_plain = found.load && found.load->getBlock() == &body && element.hasOneUse() &&
                        found.store.getValue().hasOneUse() &&
                        element_of(found.load.getBuffer()) == element_of(tile);
  return is_plain ? std::optional(found) : std::nullopt;
}

// The dimension along which elements are neighbours in the tensor, and how many always come together.
std::pair<int, int64_t> run_of(tile::ParallelOp loop, Gather found) {
  const Access read{found.load, found.load.getBuffer(), found.load.getBuffer(), false};
  for (auto [dim, index] : llvm::enumerate(loop.getBody()->getArguments())) {
    if (!is_contiguous_along(read, index)) continue;
    const bool cuts_runs = found.choice && depends_on(found.choice.getCondition(), index);
    return {dim, cuts_runs ? 1 : vector_width(read, index, std::gcd(kVectorBytes, loop.getExtents()[dim]))};
  }
  return {kNoDim, 1};
}

void rewrite(tile::ParallelOp loop, Gather found) {
  const auto [run_dim, run] = run_of(loop, found);
  const Value tensor = found.load.getBuffer();
  const Value tile = found.store.getBuffer();
  const Location location = found.load.getLoc();
  OpBuilder builder(found.store);
  Value wanted = arith::ConstantIntOp::create(builder, location, 1, 1);
  if (found.choice) {
    const Value condition = found.choice.getCondition();
    wanted = found.choice.getTrueValue() == found.load
                 ? condition
                 : arith::XOrIOp::create(builder, location, condition, wanted);
  }
  tile::hoist_invariants(loop);
  tile::ElementOp::create(builder, location, found.load.getIndices(), wanted);
  found.store.erase();
  if (found.choice) found.choice.erase();
  found.load.erase();

  llvm::SetVector<Value> inputs;
  mlir::getUsedValuesDefinedAbove(loop.getRegion(), inputs);
  builder.setInsertionPoint(loop);
  const auto type = tile::BufferType::get(loop.getExtents(), element_of(tile), tile::Space::Global);
  auto gather = tile::GatherOp::create(builder, location, type, tensor, inputs.getArrayRef(), run_dim, run);
  gather.getRegion().takeBody(loop.getRegion());
  place_like(tile::CopyOp::create(builder, loop.getLoc(), gather, tile), loop);
  loop.erase();
}

// The load, after all in its loop that finds its subscripts.
SmallVector<Operation*> with_subscripts(tile::LoadOp load) {
  SmallVector<Operation*> found = {load};
  DenseSet<Value> needed(llvm::from_range, load.getIndices());
  for (Operation* op = load->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
    if (llvm::none_of(op->getResults(), [&](Value result) { return needed.contains(result); })) continue;
    found.push_back(op);
    needed.insert_range(op->getOperands());
  }
  return llvm::to_vector(llvm::reverse(found));
}

}  // namespace

bool is_gatherable(tile::LoadOp load, tile::ParallelOp loop) {
  const SmallVector<Operation*> ops = with_subscripts(load);
  const auto follows = [&](Value index) {
    return llvm::any_of(load.getIndices(), [&](Value subscript) { return depends_on(subscript, index); });
  };
  return llvm::all_of(llvm::make_pointee_range(ops), only_finds_indices) &&
         llvm::count_if(ops, llvm::IsaPred<tile::LoadOp>) > 1 &&
         llvm::all_of(loop.getBody()->getArguments(), follows) &&
         run_of(loop, {.load = load}).second * element_bytes(load.getBuffer()) >= kLeastCpAsyncBytes;
}

void gather_through(Value tile, tile::LoadOp load, tile::ParallelOp loop) {
  const SmallVector<Operation*> ops = with_subscripts(load);
  const ValueRange point = loop.getBody()->getArguments();
  OpBuilder builder(loop);
  Gather found;
  const tile::ParallelOp filling =
      tile::build_parallel(builder, load.getLoc(), loop.getExtents(), [&](ValueRange indices) {
        mlir::IRMapping to;
        to.map(point, indices);
        for (Operation* op : ops) builder.clone(*op, to);
        found.load = to.lookup(load.getResult()).getDefiningOp<tile::LoadOp>();
        found.store = tile::StoreOp::create(builder, load.getLoc(), found.load, tile, indices);
      });
  rewrite(filling, found);
  load.getBufferMutable().assign(tile);
  load.getIndicesMutable().assign(point);
  for (Operation* op : llvm::reverse(llvm::drop_end(ops)))
    if (op->use_empty()) op->erase();
}

LogicalResult find_gathers(tile::KernelOp kernel) {
  for (const tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel))
    if (const std::optional<Gather> found = match(loop)) rewrite(loop, *found);
  return success();
}

}  // namespace tlc
