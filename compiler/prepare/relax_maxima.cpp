// A running maximum that only keeps exponentials in range need not be exact. It then moves only when it would
// be far off, so that the accumulator's factor is nearly always 1 and its warp skips the rescaling.
//
//   peak(i) = max(peak(i), top(i))   ->   peak(i) = max(peak(i), top(i) > peak(i) ? top(i) + margin : -inf)
//
// Ahead of the true maximum, as here, nothing can overflow that did not before. Weights of f16 have no range
// to spare at the low end, so if they are known to be small the maximum stays behind instead.
#include <numbers>

#include "compiler/analysis/free_maxima.h"
#include "compiler/analysis/liveness.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

// Values change by a factor of at most 2^kHeadroom.
constexpr int kHeadroom = 8;
constexpr double kGreatestF16 = 65504;
constexpr double kLeastRate = 0x1p-40;

Value constant(OpBuilder& builder, Location location, double value) {
  return arith::ConstantOp::create(builder, location, builder.getF32FloatAttr(static_cast<float>(value)));
}

// It is 0 for a scalar that is not positive, or too small to divide by.
Value margin_for(OpBuilder builder, Location location, const Rate& rate) {
  const Value margin = constant(builder, location, kHeadroom * std::numbers::ln2 / rate.constant);
  if (!rate.scalar) return margin;
  const Value is_usable = arith::CmpFOp::create(builder, location, arith::CmpFPredicate::OGT, rate.scalar,
                                                constant(builder, location, kLeastRate));
  return arith::SelectOp::create(builder, location, is_usable,
                                 arith::DivFOp::create(builder, location, margin, rate.scalar),
                                 constant(builder, location, 0));
}

// Makes an accumulating reduction a plain one and a loop, and gives that loop's maximum.
Operation* spell_out(tile::ReduceOp reduce) {
  const Value peak = reduce.getDestination();
  const Value top = tile::allocate_like(reduce, peak, tile::Space::Fragment, "_of_step");
  reduce.getDestinationMutable().assign(top);
  reduce.setAccumulate(false);
  OpBuilder builder(reduce->getBlock(), std::next(reduce->getIterator()));
  const Location location = reduce.getLoc();
  Value maximum;
  const auto loop = tile::build_parallel(builder, location, shape_of(peak), [&](ValueRange row) {
    const Value before = tile::load_element(builder, location, peak, row);
    maximum =
        arith::MaximumFOp::create(builder, location, before, tile::load_element(builder, location, top, row));
    tile::store_element(builder, location, maximum, peak, row);
  });
  place_like(loop, reduce);
  return maximum.getDefiningOp();
}

// Whether a value of a parallel loop can be computed from what the tiles hold before the loop.
bool is_known_ahead(Value value, tile::ParallelOp loop) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || !loop->isAncestor(op)) return true;
  if (auto load = dyn_cast<tile::LoadOp>(op)) {
    return op->getParentOp() == loop && llvm::equal(load.getIndices(), loop.getBody()->getArguments()) &&
           llvm::none_of(
               llvm::make_range(loop.getBody()->begin(), op->getIterator()),
               [&](Operation& earlier) { return writes(&earlier, tile::root_of(load.getBuffer())); });
  }
  return mlir::isPure(op) &&
         llvm::all_of(op->getOperands(), [&](Value part) { return is_known_ahead(part, loop); });
}

Value compute_ahead(OpBuilder& builder, Value value, tile::ParallelOp loop, mlir::IRMapping& mapping) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || !loop->isAncestor(op) || mapping.contains(value))
    return mapping.lookupOrDefault(value);
  for (const Value part : op->getOperands()) compute_ahead(builder, part, loop, mapping);
  return builder.clone(*op, mapping)->getResult(0);
}

struct Rule {
  Value margin;
  bool stays_behind;

  Value moves(OpBuilder& builder, Value peak, Value top) const {
    const Location location = top.getLoc();
    return arith::CmpFOp::create(builder, location, arith::CmpFPredicate::UGT,
                                 arith::SubFOp::create(builder, location, top, peak),
                                 stays_behind ? margin : constant(builder, location, 0));
  }
  Value target(OpBuilder& builder, Value top) const {
    return stays_behind ? top : arith::AddFOp::create(builder, top.getLoc(), top, margin);
  }
};

// The test gets a loop of its own if it can, which warps then skip together with the shuffles that it needs.
void relax(Operation* maximum, unsigned side, Value vector, const Rule& rule) {
  const Location location = maximum->getLoc();
  const auto [peak, top] = std::pair(maximum->getOperand(side), maximum->getOperand(1 - side));
  auto loop = maximum->getParentOfType<tile::ParallelOp>();
  OpBuilder inside(maximum);
  if (!is_known_ahead(maximum->getResult(0), loop)) {
    const Value moves = rule.moves(inside, peak, top);
    const Value target = rule.target(inside, top);
    return maximum->setOperand(1 - side, arith::SelectOp::create(inside, location, moves, target,
                                                                 constant(inside, location, -INFINITY)));
  }
  const Value raised = tile::allocate_like(loop, vector, tile::Space::Fragment, "_raised");
  OpBuilder ahead(loop);
  place_like(tile::FillOp::create(ahead, location, constant(ahead, location, -INFINITY), raised), loop);
  const auto test = tile::build_parallel(ahead, location, loop.getExtents(), [&](ValueRange row) {
    mlir::IRMapping mapping;
    mapping.map(loop.getBody()->getArguments(), row);
    const Value early_top = compute_ahead(ahead, top, loop, mapping);
    auto branch = scf::IfOp::create(ahead, location,
                                    rule.moves(ahead, compute_ahead(ahead, peak, loop, mapping), early_top));
    branch->setAttr(tile::kRare, ahead.getUnitAttr());
    OpBuilder then = branch.getThenBodyBuilder();
    tile::store_element(then, location, rule.target(then, early_top), raised, row);
  });
  place_like(test, loop);
  maximum->setOperand(1 - side, tile::load_element(inside, location, raised, loop.getBody()->getArguments()));
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
    if (mlir::isOpTriviallyDead(&op)) op.erase();
}

// Whether it is a maximum that scales an accumulator.
bool relax(Value vector, scf::ForOp loop) {
  const FreeMaximum found = follow_maximum(vector, loop);
  if (found.updates.empty() || !found.scales_accumulator || found.rate.constant < kLeastRate) return false;
  const bool stays_behind = found.greatest_narrow > 0;
  const auto refuse = [&](Location location, StringRef reason) {
    remark(location, "vote")
        << "'" << tile::name_of(vector)
        << "' follows every rise of the maximum, so accumulators are rescaled more often: " << reason;
    return true;
  };
  if (found.obstacle != nullptr)
    return refuse(found.obstacle->getLoc(), "what is used here may depend on its value");
  if (stays_behind && (!found.is_bounded || std::ldexp(found.greatest_narrow, kHeadroom + 1) > kGreatestF16))
    return refuse(loop.getLoc(), "the weights' type may have no range to spare");
  const Value margin = margin_for(OpBuilder(loop), loop.getLoc(), found.rate);
  for (const auto& [update, side] : found.updates) {
    auto reduce = dyn_cast<tile::ReduceOp>(update);
    relax(reduce ? spell_out(reduce) : update, side, vector, {margin, stays_behind});
  }
  return true;
}

}  // namespace

LogicalResult relax_maxima(tile::KernelOp kernel) {
  if (!kernel.getFusedMath().value_or(true) || !kernel.getVote().value_or(true)) return success();
  DenseSet<Value> done;
  kernel.walk<mlir::WalkOrder::PreOrder>([&](scf::ForOp loop) {
    const auto accumulates = [](tile::GemmOp gemm) { return !gemm.getClear(); };
    if (!contains<math::ExpOp, math::Exp2Op>(loop) || llvm::none_of(all_in<tile::GemmOp>(loop), accumulates))
      return;
    llvm::SetVector<Value> vectors;
    for (const Access& access : accesses(loop)) {
      if (access.writes && is_fragment(access.root) && shape_of(access.root).size() == 1 &&
          element_of(access.root).isF32())
        vectors.insert(access.root);
    }
    for (const Value vector : vectors)
      if (!done.contains(vector) && Liveness(vector).fate(*loop.getBody()) == Fate::Read &&
          relax(vector, loop))
        done.insert(vector);
  });
  return success();
}

}  // namespace tlc
