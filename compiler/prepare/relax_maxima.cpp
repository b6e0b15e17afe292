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

void relax(Operation* maximum, unsigned side, Value margin, bool stays_behind) {
  OpBuilder builder(maximum);
  const Location location = maximum->getLoc();
  const Value top = maximum->getOperand(1 - side);
  const Value growth = arith::SubFOp::create(builder, location, top, maximum->getOperand(side));
  const Value stays = arith::CmpFOp::create(builder, location, arith::CmpFPredicate::OLE, growth,
                                            stays_behind ? margin : constant(builder, location, 0));
  const Value target = stays_behind ? top : arith::AddFOp::create(builder, location, top, margin);
  maximum->setOperand(1 - side, arith::SelectOp::create(builder, location, stays,
                                                        constant(builder, location, -INFINITY), target));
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
    relax(reduce ? spell_out(reduce) : update, side, margin, stays_behind);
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
