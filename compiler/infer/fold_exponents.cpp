// Computes the argument of an exponential of an accumulator by one multiply-add for each element, with a
// slope and a shift for each row. A positive scale that precedes a maximum joins them, since it keeps the
// order.
//
//   s(i, j) *= c                         peak(i) = c * max of s(i, ...)
//   peak(i) = max of s(i, ...)     ->    if far(i): s(i, j) = s(i, j) * c - peak(i)
//   exp(s(i, j) - peak(i))               exp2(fma(s(i, j), slope(i), shift(i)))
//
// The shift is rounded, so it would not cancel a large element as the plain difference does. A row with large
// coefficients is `far`: it takes the plain form, in a loop that its warp otherwise skips.
#include <numbers>

#include "compiler/analysis/liveness.h"
#include "compiler/infer/loop_bodies.h"
#include "compiler/infer/pending_scale.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::ParallelOp;

// With fewer, the work for each row costs as much as is saved.
constexpr int64_t kLeastColumns = 32;

// The accumulator that the loop reads at `load` alone, if no later statement needs what it holds.
Value consumed_at(tile::LoadOp load, ParallelOp loop) {
  const Value fragment = load.getBuffer();
  if (!load->hasOneUse() || !is_own_element(accesses(load).front()) || !is_accumulator(fragment)) return {};
  bool is_replaced = false;
  for (const Access& access : accesses(loop)) {
    if (access.root != fragment || access.op == load) continue;
    if (!access.writes || !is_own_element(access) || access.op->getParentOp() != loop ||
        access.op->isBeforeInBlock(load))
      return {};
    is_replaced = true;
  }
  return is_replaced || !Liveness(fragment).is_live_after(loop) ? fragment : Value();
}

class Folder {
 public:
  Folder(Operation* exponential, const AffineChain& chain, Value fragment, const PendingScale* scale)
      : exponential_(exponential), chain_(chain), fragment_(fragment), scale_(scale) {}

  void fold() {
    tile::build_parallel(builder_, location_, loop_.getExtents().drop_back(),
                         [&](ValueRange row) { prepare(row); });
    if (is_far_)
      tile::build_parallel(builder_, location_, loop_.getExtents(),
                           [&](ValueRange at) { take_plain_form(at); });
    builder_.setInsertionPoint(exponential_);
    const ValueRange row = loop_.getBody()->getArguments().drop_back();
    const Value slope = read(slope_, row);
    const Value exponent = math::FmaOp::create(builder_, location_, chain_.input, slope, read(shift_, row));
    exponential_->replaceAllUsesWith(math::Exp2Op::create(builder_, location_, exponent));
    tidy(loop_);
  }

 private:
  Value keep(Value value, ValueRange row, StringRef suffix) {
    const auto type =
        tile::BufferType::get(loop_.getExtents().drop_back(), value.getType(), tile::Space::Fragment);
    const Value rows = tile::allocate_for(loop_, type, fragment_, suffix);
    tile::store_element(builder_, location_, value, rows, row);
    return rows;
  }
  Value read(Value rows, ValueRange row) { return tile::load_element(builder_, location_, rows, row); }

  void prepare(ValueRange row) {
    mlir::IRMapping mapping;
    mapping.map(loop_.getBody()->getArguments().drop_back(), row);
    for (const Value coefficient : chain_.coefficients()) repeat(builder_, coefficient, loop_, mapping);
    Line line(builder_, location_);
    if (scale_ != nullptr) scale_->apply(line);
    line.follow(chain_, mapping);
    const Value is_near = line.is_moderate();
    line.keep_if(is_near);
    if (isa<math::ExpOp>(exponential_)) line.multiply(line.constant(std::numbers::log2e_v<float>));
    slope_ = keep(line.slope(), row, "_slope");
    shift_ = keep(line.shift(), row, "_shift");
    if (!mlir::matchPattern(is_near, mlir::m_One())) {
      const Value truth = arith::ConstantOp::create(builder_, location_, builder_.getBoolAttr(true));
      is_far_ = keep(arith::XOrIOp::create(builder_, location_, is_near, truth), row, "_far");
      for (const Value coefficient : chain_.coefficients())
        if (mapping.contains(coefficient))
          coefficients_[coefficient] = keep(mapping.lookup(coefficient), row, "_term");
    }
    tidy(cast<ParallelOp>(builder_.getBlock()->getParentOp()));
  }

  void take_plain_form(ValueRange at) {
    builder_.setInsertionPointToStart(
        scf::IfOp::create(builder_, location_, read(is_far_, at.drop_back())).thenBlock());
    mlir::IRMapping mapping;
    for (const auto& [coefficient, rows] : coefficients_)
      mapping.map(coefficient, read(rows, at.drop_back()));
    Value element = tile::load_element(builder_, location_, fragment_, at);
    if (scale_ != nullptr) element = scale_->apply(builder_, element);
    tile::store_element(builder_, location_, chain_.apply(builder_, element, mapping), fragment_, at);
  }

  Operation* exponential_;
  const AffineChain& chain_;
  Value fragment_;
  const PendingScale* scale_;
  ParallelOp loop_ = cast<ParallelOp>(exponential_->getParentOp());
  Location location_ = exponential_->getLoc();
  OpBuilder builder_ = OpBuilder(loop_);
  Value slope_, shift_, is_far_;
  llvm::MapVector<Value, Value> coefficients_;
};

void fold(Operation* exponential) {
  auto loop = dyn_cast<ParallelOp>(exponential->getParentOp());
  if (!loop || !exponential->getResult(0).getType().isF32() || loop.getExtents().size() < 2 ||
      loop.getExtents().back() < kLeastColumns || !loop->getParentOfType<scf::ForOp>())
    return;
  const AffineChain chain(exponential->getOperand(0), [&](Value value) { return is_row_value(value, loop); });
  auto load = chain.input.getDefiningOp<tile::LoadOp>();
  const Value fragment = load && load->getParentOp() == loop ? consumed_at(load, loop) : Value();
  if (!fragment) return;
  std::optional<PendingScale> pending = PendingScale::find(fragment, loop);
  if (!pending && chain.cost() + (isa<math::ExpOp>(exponential) ? 1 : 0) < 2) return;
  Folder(exponential, chain, fragment, pending ? &*pending : nullptr).fold();
  if (pending) pending->postpone();
}

}  // namespace

LogicalResult fold_exponents(tile::KernelOp kernel) {
  if (!kernel.getFusedMath().value_or(true) || !kernel.getVote().value_or(true)) return success();
  for (Operation* op : llvm::to_vector(
           llvm::make_filter_range(all_in<Operation*>(kernel), llvm::IsaPred<math::ExpOp, math::Exp2Op>)))
    fold(op);
  return success();
}

}  // namespace tlc
