#include "compiler/analysis/drift.h"

#include <numbers>

namespace tlc {
namespace {

using enum Drift::Kind;
using Bound = std::optional<Rate>;

Rate negated(const Rate& rate) { return {-rate.constant, rate.scalar}; }

Bound total(const Bound& a, const Bound& b) {
  if (!a || !b) return std::nullopt;
  if (a->constant == 0 || b->constant == 0) return a->constant == 0 ? b : a;
  if (a->scalar != b->scalar) return std::nullopt;
  return *a == negated(*b) ? Rate{} : Rate{a->constant + b->constant, a->scalar};
}

Drift make(Drift::Kind kind, const Bound& latest, const Bound& previous, int axis) {
  if (!latest || !previous) return Drift::unknown();
  return latest->constant == 0 && previous->constant == 0 ? Drift{} : Drift{kind, *latest, *previous, axis};
}

bool may_be(const Drift& drift, Drift::Kind kind) { return drift.is_none() || drift.kind == kind; }

// A sum of terms, or a product of factors.
Drift composed(Drift::Kind kind, const Drift& a, const Drift& b) {
  if (!may_be(a, kind) || !may_be(b, kind) || (!a.is_none() && !b.is_none() && a.axis != b.axis))
    return Drift::unknown();
  return make(kind, total(a.latest, b.latest), total(a.previous, b.previous), a.is_none() ? b.axis : a.axis);
}

// The term, or the logarithm of the factor, times `rate` and as a drift of another kind.
Drift converted(const Drift& x, Drift::Kind from, const Rate& rate, Drift::Kind to) {
  return may_be(x, from) ? make(to, product(x.latest, rate), product(x.previous, rate), x.axis)
                         : Drift::unknown();
}

Drift scaled(const Drift& x, const Rate& rate) {
  if (x.kind == Factor) {
    Drift result = x;
    result.greatest_size = rate.scalar ? INFINITY : x.greatest_size * std::abs(rate.constant);
    return result;
  }
  Drift result = converted(x, Term, rate, Term);
  if (x.at_most) result.at_most = product(*x.at_most, rate);
  if (x.at_least) result.at_least = product(*x.at_least, rate);
  if (rate.constant < 0) std::swap(result.at_most, result.at_least);
  return result;
}

Drift exponential(const Drift& x, double log_of_base) {
  Drift result = converted(x, Term, {log_of_base}, Factor);
  if (x.at_most == Rate{}) result.greatest_size = 1;
  return result;
}

Drift compared(arith::CmpFPredicate predicate, const Drift& a, const Drift& b) {
  if ((a.kind == Factor && b.kind == Zero) || (a.kind == Zero && b.kind == Factor)) return {};
  if (a.kind != Term || b.kind != MinusInfinity) return Drift::unknown();
  using enum arith::CmpFPredicate;
  Drift result{.axis = a.axis};
  if (a.at_least == Rate{1} && llvm::is_contained({OEQ, UNE, OGT}, predicate))
    result.exact_if = predicate == OEQ;
  return result;
}

Drift chosen(const Drift& condition, const Drift& a, const Drift& b) {
  if (!condition.is_none()) return Drift::unknown();
  const auto [exact, other] = condition.exact_if.value_or(true) ? std::pair(a, b) : std::pair(b, a);
  if (!condition.exact_if || !exact.is_none() || other.is_none() || other.axis != condition.axis)
    return either(a, b);
  Drift result = other.without_bounds();
  // Anything is above a maximum of minus infinity.
  if (other.at_least && other.at_least->constant > 0) result.at_least = other.at_least;
  result.greatest_size = std::max(a.greatest_size, b.greatest_size);
  return result;
}

Drift of_constant(arith::ConstantOp op) {
  const auto number = dyn_cast<mlir::FloatAttr>(op.getValue());
  if (!number) return {};
  const double value = number.getValueAsDouble();
  return {.kind = value == 0           ? Zero
                  : value == -INFINITY ? MinusInfinity
                                       : None,
          .greatest_size = std::isnan(value) ? INFINITY : std::abs(value)};
}

}  // namespace

bool Rate::operator==(const Rate& other) const {
  return scalar == other.scalar && std::abs(constant - other.constant) <= 0x1p-21 * std::abs(constant);
}

std::optional<Rate> product(const Rate& a, const Rate& b) {
  const double constant = a.constant * b.constant;
  if (constant == 0) return Rate{};
  if ((a.scalar && b.scalar) || !std::isfinite(constant)) return std::nullopt;
  return Rate{constant, a.scalar ? a.scalar : b.scalar};
}

Drift Drift::of_maximum() { return {.kind = Term, .latest = {1}, .at_most = Rate{1}, .at_least = Rate{1}}; }

Drift Drift::aged() const {
  if (kind == Unknown || previous.constant != 0) return unknown();
  Drift result{kind, {}, latest, axis};
  if (at_most && at_most->constant >= 0) result.at_most = at_most;
  result.greatest_size = greatest_size;
  return result;
}

Drift either(const Drift& a, const Drift& b) {
  if (a == b) return a;
  for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
    if (x.kind == Zero && y.kind == Factor) return y;
    if (x.kind == MinusInfinity && may_be(y, Term) && y.kind != Zero)
      return {y.kind, y.latest, y.previous, y.axis, y.at_most};
  }
  Drift result = a.is_none() && b.is_none()                 ? Drift{}
                 : a.without_bounds() == b.without_bounds() ? a.without_bounds()
                                                            : Drift::unknown();
  if (result.kind == Factor) result.greatest_size = std::max(a.greatest_size, b.greatest_size);
  return result;
}

Drift sum(const Drift& a, const Drift& b) {
  if (a.kind == Factor || b.kind == Factor) return either(a, b).without_bounds();
  Drift result = composed(Term, a, b);
  result.at_most = total(a.at_most, b.at_most);
  result.at_least = total(a.at_least, b.at_least);
  return result;
}

Drift result_of(Operation* op, ArrayRef<Drift> operands,
                llvm::function_ref<std::optional<Rate>(Value)> rate_of) {
  const auto negative = [](const Drift& x) { return x.kind == Zero ? x : scaled(x, {-1}); };
  const auto times = [&] {
    for (const int side : {0, 1})
      if (const Bound rate = rate_of(op->getOperand(side))) return scaled(operands[1 - side], *rate);
    return composed(Factor, operands[0], operands[1]);
  };
  const auto quotient = [&] {
    const Bound rate = rate_of(op->getOperand(1));
    return rate && !rate->scalar
               ? scaled(operands[0], {1 / rate->constant})
               : composed(Factor, operands[0], converted(operands[1], Factor, {-1}, Factor));
  };
  const Drift result =
      llvm::TypeSwitch<Operation*, Drift>(op)
          .Case(of_constant)
          .Case([&](arith::AddFOp) { return sum(operands[0], operands[1]); })
          .Case([&](arith::SubFOp) { return sum(operands[0], negative(operands[1])); })
          .Case([&](arith::NegFOp) { return negative(operands[0]); })
          .Case([&](arith::MulFOp) { return times(); })
          .Case([&](arith::DivFOp) { return quotient(); })
          .Case([&](math::FmaOp) { return sum(times(), operands[2]); })
          .Case([&](math::ExpOp) { return exponential(operands[0], 1); })
          .Case([&](math::Exp2Op) { return exponential(operands[0], std::numbers::ln2); })
          .Case([&](math::LogOp) { return converted(operands[0], Factor, {1}, Term); })
          .Case([&](math::Log2Op) { return converted(operands[0], Factor, {std::numbers::log2e}, Term); })
          .Case([&](arith::CmpFOp compare) {
            return compared(compare.getPredicate(), operands[0], operands[1]);
          })
          .Case([&](arith::SelectOp) { return chosen(operands[0], operands[1], operands[2]); })
          .Case<arith::TruncFOp, arith::ExtFOp>(
              [&](auto) { return operands[0].kind == Factor ? operands[0] : Drift::unknown(); })
          .Default(Drift::unknown());
  return result.kind == Unknown && llvm::all_of(operands, std::mem_fn(&Drift::is_none)) ? Drift{} : result;
}

}  // namespace tlc
