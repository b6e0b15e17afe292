#include "compiler/analysis/linear.h"

#include "compiler/tile/ops.h"

namespace tlc {
namespace {

// Larger factors stay opaque, so that no coefficient overflows.
constexpr int64_t kMaxCoefficient = int64_t{1} << 40;
// Bounds the work on an expression that reuses its parts.
constexpr int kMaxVisits = 256;

void expand(Value value, int64_t factor, Linear& form, int& visits) {
  auto scaled = [&](Value operand) -> std::optional<int64_t> {
    const std::optional<int64_t> constant = mlir::getConstantIntValue(operand);
    int64_t product = 0;
    if (!constant || llvm::MulOverflow(*constant, factor, product) != 0) return std::nullopt;
    return product > -kMaxCoefficient && product < kMaxCoefficient ? std::optional(product) : std::nullopt;
  };
  if (const std::optional<int64_t> constant = scaled(value)) {
    form.constant += *constant;
    return;
  }
  Operation* op = ++visits < kMaxVisits && value.getType().isInteger(64) ? value.getDefiningOp() : nullptr;
  if (llvm::isa_and_present<arith::AddIOp, arith::SubIOp>(op)) {
    expand(op->getOperand(0), factor, form, visits);
    expand(op->getOperand(1), isa<arith::AddIOp>(op) ? factor : -factor, form, visits);
    return;
  }
  if (llvm::isa_and_present<arith::MulIOp>(op)) {
    for (const int side : {0, 1}) {
      if (const std::optional<int64_t> product = scaled(op->getOperand(side))) {
        expand(op->getOperand(1 - side), *product, form, visits);
        return;
      }
    }
  }
  form.terms[value] += factor;
  if (form.terms[value] == 0) form.terms.erase(value);
}

// A power of two, which survives wrapping.
int64_t term_divisor(Value term, int depth) {
  constexpr int64_t kLimit = 1024;
  if (const std::optional<int64_t> constant = mlir::getConstantIntValue(term))
    return std::gcd(*constant % kLimit, kLimit);
  if (depth == 0) return 1;
  auto of = [&](Value value) { return term_divisor(value, depth - 1); };
  if (scf::ForOp loop = scf::getForInductionVarOwner(term))
    return std::min(of(loop.getLowerBound()), of(loop.getStep()));
  Operation* op = term.getDefiningOp();
  if (op == nullptr) return 1;
  if (isa<arith::ExtSIOp, arith::ExtUIOp>(op))
    return op->getOperand(0).getType().isInteger(1) ? 1 : of(op->getOperand(0));
  if (isa<arith::MulIOp>(op)) return std::min(kLimit, of(op->getOperand(0)) * of(op->getOperand(1)));
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp, arith::SelectOp>(op))
    return std::min(of(op->getOperands().back()), of(op->getOperands().drop_back().back()));
  return 1;
}

}  // namespace

Linear Linear::of(Value value) {
  Linear form;
  int visits = 0;
  expand(value, 1, form, visits);
  return form;
}

void Linear::add(const Linear& other, int64_t factor) {
  auto times = [&](int64_t value) { return static_cast<int64_t>(static_cast<uint64_t>(value) * factor); };
  constant += times(other.constant);
  for (auto [term, coefficient] : other.terms) {
    terms[term] += times(coefficient);
    if (terms[term] == 0) terms.erase(term);
  }
}

int64_t Linear::take(Value term) {
  const int64_t coefficient = terms.lookup(term);
  terms.erase(term);
  return coefficient;
}

int64_t Linear::divisor() const {
  constexpr int kDepth = 6;
  int64_t divisor = std::abs(constant);
  for (auto [term, coefficient] : terms)
    divisor = std::gcd(divisor, coefficient * term_divisor(term, kDepth));
  return divisor;
}

Value Linear::build(OpBuilder& builder, Location location) const {
  Value sum = arith::ConstantIntOp::create(builder, location, constant, 64);
  for (auto [term, coefficient] : terms) {
    const Value factor = arith::ConstantIntOp::create(builder, location, coefficient, 64);
    sum = builder.createOrFold<arith::AddIOp>(
        location, builder.createOrFold<arith::MulIOp>(location, term, factor), sum);
  }
  return sum;
}

bool depends_on(Value value, Value index) {
  mlir::Region* scope = index.getParentRegion();
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (size_t next = 0; next < seen.size(); ++next) {
    Value current = seen[next];
    if (current == index) return true;
    if (!scope->isAncestor(current.getParentRegion())) continue;
    if (Operation* op = current.getDefiningOp()) {
      if (isa<tile::AllocOp>(op)) return true;
      seen.insert(op->operand_begin(), op->operand_end());
    } else if (scf::ForOp loop = scf::getForInductionVarOwner(current)) {
      seen.insert(loop.getLowerBound());
      seen.insert(loop.getUpperBound());
    }
  }
  return false;
}

}  // namespace tlc
