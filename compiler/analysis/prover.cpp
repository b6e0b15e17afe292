#include "compiler/analysis/prover.h"

namespace tlc {

using arith::CmpIPredicate;

Value Prover::always(Value condition, bool outcome) {
  if (const auto found = proofs_[outcome ? 1 : 0].find(condition); found != proofs_[outcome ? 1 : 0].end())
    return found->second;
  const Value proof = prove(condition, outcome);
  return proofs_[outcome ? 1 : 0][condition] = proof;
}

Value Prover::prove(Value condition, bool outcome) {
  if (condition.getParentBlock() != body_)
    return outcome ? condition : builder_.createOrFold<arith::XOrIOp>(location_, condition, truth());
  Operation* op = condition.getDefiningOp();
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return always(outcome ? compare.getPredicate() : arith::invertPredicate(compare.getPredicate()),
                  compare.getLhs(), compare.getRhs());
  if (isa<arith::XOrIOp>(op) && mlir::matchPattern(op->getOperand(1), mlir::m_One()))
    return always(op->getOperand(0), !outcome);
  if (!isa<arith::AndIOp, arith::OrIOp>(op)) return {};
  const Value a = always(op->getOperand(0), outcome);
  const Value b = always(op->getOperand(1), outcome);
  if (isa<arith::AndIOp>(op) == outcome) return a && b ? both(a, b) : Value();
  return a && b ? builder_.createOrFold<arith::OrIOp>(location_, a, b) : a ? a : b;
}

Value Prover::is_small(const Linear& form) {
  constexpr int64_t kRoom = int64_t{1} << 61;
  Value small = truth();
  for (auto [term, coefficient] : form.terms) {
    const int64_t limit = kRoom / std::ssize(form.terms) / std::abs(coefficient);
    if (ranges_.of(term).within(-limit, limit)) continue;
    if (term.getParentBlock() == body_) return {};
    const Value shifted = builder_.createOrFold<arith::AddIOp>(location_, term, constant(limit));
    small = both(
        builder_.createOrFold<arith::CmpIOp>(location_, CmpIPredicate::ule, shifted, constant(2 * limit)),
        small);
  }
  return small;
}

Value Prover::always(CmpIPredicate predicate, Value lhs, Value rhs) {
  const bool less = predicate == CmpIPredicate::slt || predicate == CmpIPredicate::sle;
  const bool greater = predicate == CmpIPredicate::sgt || predicate == CmpIPredicate::sge;
  if ((!less && !greater) || !lhs.getType().isInteger(64)) return {};
  const Value left_is_small = is_small(Linear::of(lhs));
  const Value right_is_small = is_small(Linear::of(rhs));
  if (!left_is_small || !right_is_small) return {};
  Linear worst = Linear::of(lhs);
  worst.add(Linear::of(rhs), -1);
  for (auto [index, extent] : llvm::zip_equal(body_->getArguments(), extents_))
    if (const int64_t coefficient = worst.take(index); (coefficient > 0) == less)
      worst.constant += coefficient * (extent - 1);
  if (llvm::any_of(worst.terms, [&](auto& term) { return term.first.getParentBlock() == body_; })) return {};
  Linear room;
  room.add(worst, less ? -1 : 1);
  room.constant -= predicate == CmpIPredicate::slt || predicate == CmpIPredicate::sgt ? 1 : 0;
  if (ranges_.is_nonnegative(room)) return both(left_is_small, right_is_small);
  const Value difference = worst.build(builder_, location_);
  const Value holds = builder_.createOrFold<arith::CmpIOp>(location_, predicate, difference, constant(0));
  return both(both(holds, left_is_small), right_is_small);
}

}  // namespace tlc
