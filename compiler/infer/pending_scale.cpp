#include "compiler/infer/pending_scale.h"

#include "compiler/analysis/linear.h"
#include "compiler/analysis/liveness.h"
#include "compiler/infer/loop_bodies.h"

namespace tlc {
namespace {

using tile::ParallelOp;

bool is_minus_infinity(Value value) { return mlir::matchPattern(value, mlir::m_NegInfFloat()); }

// Whether it is one value for the whole loop, which can be computed ahead of `statement`.
bool is_uniform(Value value, ParallelOp loop, Operation* statement) {
  const auto varies = [&](Value index) { return depends_on(value, index); };
  const auto reads_tile = [&](const Access& access) {
    return !is_global(access.root) && !is_in(access.root, tile::Space::Variable) &&
           isa<tile::LoadOp>(access.op) && slice_of(value, statement).contains(access.op);
  };
  return llvm::none_of(loop.getBody()->getArguments(), varies) && can_repeat(value, statement) &&
         llvm::none_of(accesses(statement), reads_tile);
}

}  // namespace

std::optional<PendingScale> PendingScale::find(Value fragment, Operation* reader) {
  SmallVector<tile::PartialReduceOp> maxima;
  const Liveness liveness(fragment);
  Operation* statement = reader->getPrevNode();
  for (; statement != nullptr; statement = statement->getPrevNode()) {
    auto reduce = dyn_cast<tile::PartialReduceOp>(statement);
    if (!liveness.is_touched_by(statement)) continue;
    if (!reduce || reduce.getKind() != tile::Reduction::Max || !element_of(reduce.getDestination()).isF32())
      break;
    maxima.push_back(reduce);
  }
  if (statement == nullptr) return std::nullopt;
  auto branch = dyn_cast<scf::IfOp>(statement);
  auto loop = dyn_cast<ParallelOp>(
      branch && llvm::hasNItems(*branch.thenBlock(), 2) ? &branch.thenBlock()->front() : statement);
  auto store = loop && !loop.getBody()->empty() ? dyn_cast<tile::StoreOp>(loop.getBody()->back()) : nullptr;
  if (!store || store.getBuffer() != fragment || !is_own_element(accesses(store).front()))
    return std::nullopt;
  Value scaled = store.getValue();
  if (auto mask = scaled.getDefiningOp<arith::SelectOp>(); mask && scaled.hasOneUse()) {
    if (is_minus_infinity(mask.getFalseValue())) scaled = mask.getTrueValue();
    if (is_minus_infinity(mask.getTrueValue())) scaled = mask.getFalseValue();
  }
  const AffineChain chain(scaled, [&](Value value) { return is_uniform(value, loop, statement); });
  return chain.cost() > 0 ? std::optional(PendingScale(statement, loop, chain, maxima)) : std::nullopt;
}

PendingScale::PendingScale(Operation* statement, ParallelOp loop, AffineChain chain,
                           SmallVector<tile::PartialReduceOp> maxima)
    : loop_(loop), chain_(std::move(chain)), maxima_(std::move(maxima)) {
  OpBuilder builder(statement);
  for (const Value coefficient : chain_.coefficients())
    repeat(builder, coefficient, statement, coefficients_);
  Line line(builder, loop.getLoc());
  line.follow(chain_, coefficients_);
  keeps_order_ = line.keeps_order();
  is_pending_ = keeps_order_;
  if (auto branch = dyn_cast<scf::IfOp>(statement))
    is_pending_ = builder.createOrFold<arith::AndIOp>(branch.getLoc(), branch.getCondition(), keeps_order_);
}

Value PendingScale::apply(OpBuilder& builder, Value element) const {
  return builder.createOrFold<arith::SelectOp>(loop_->getLoc(), is_pending_,
                                               chain_.apply(builder, element, coefficients_), element);
}

void PendingScale::apply(Line& line) const {
  line.follow(chain_, coefficients_);
  line.keep_if(is_pending_);
}

void PendingScale::postpone() {
  for (tile::PartialReduceOp reduce : maxima_) {
    for (const Access& access : accesses_to(reduce.getDestination())) {
      if (access.writes) continue;
      const auto uses = llvm::to_vector(llvm::make_pointer_range(access.op->getUses()));
      OpBuilder builder(access.op->getBlock(), std::next(access.op->getIterator()));
      const Value scaled = apply(builder, access.op->getResult(0));
      for (mlir::OpOperand* use : uses) use->set(scaled);
    }
  }
  if (!mlir::matchPattern(keeps_order_, mlir::m_One())) {
    OpBuilder builder(loop_);
    auto branch = scf::IfOp::create(builder, loop_.getLoc(), keeps_order_, true);
    branch.getElseBodyBuilder().clone(*loop_);
    loop_->moveBefore(branch.thenYield());
  }
  chain_.steps.back()->getOwner()->getResult(0).replaceAllUsesWith(chain_.input);
  tidy(loop_);
}

}  // namespace tlc
