// Decides which f32 products fuse into sums. Neither NVRTC nor ptxas may fuse any.
//
//   %p = arith.mulf %a, %b
//   arith.addf %p, %c          ->     math.fma %a, %b, %c
//
// A fused product is not rounded, so it differs from the same product where that is. In
// `exp(x * s - max(x * s))` the difference need not be 0 at the maximum, and the exponential can overflow. So
// a product stays rounded everywhere if any product of the program that may have the same factors has a use
// other than a sum.
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"
#include "llvm/ADT/IntEqClasses.h"

namespace tlc {
namespace {

bool is_float(Value value) {
  auto buffer = dyn_cast<tile::BufferType>(value.getType());
  return isa<mlir::FloatType>(buffer ? buffer.getElement() : value.getType());
}

// Whether each value that it gives or writes is one that it was given, but for its sign or its rounding.
bool passes_values_on(Operation* op) {
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return reduce.getKind() != tile::Reduction::Sum && reduce.getKind() != tile::Reduction::AbsSum;
  return isa<tile::SliceOp, tile::LoadOp, tile::StoreOp, tile::AtomicOp, tile::CopyOp, tile::FillOp,
             arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp, arith::ExtFOp, arith::TruncFOp,
             arith::NegFOp, math::AbsFOp>(op);
}

// Floats that may be equal by the way in which they are made are of one kind: a tile's elements, their copies
// and their extremes, and the results of one operation on values of the same kinds.
class Kinds {
 public:
  using Recipe = SmallVector<uintptr_t, 4>;

  explicit Kinds(tile::ProgramOp program) {
    SmallVector<Operation*> computed;
    program.walk([&](Operation* op) {
      if (passes_values_on(op))
        join_all(op);
      else if (op->getNumResults() == 1 && is_float(op->getResult(0)) &&
               isa<arith::ArithDialect, math::MathDialect>(op->getDialect()))
        computed.push_back(op);
    });
    for (bool has_joined = true; std::exchange(has_joined, false);) {
      std::map<Recipe, Value> made;
      for (Operation* op : computed)
        has_joined |= join(made.try_emplace(recipe(op), op->getResult(0)).first->second, op->getResult(0));
    }
  }

  // The operation and the kinds of its floats, in any order. A constant's is its magnitude.
  Recipe recipe(Operation* op) {
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return {
          std::bit_cast<uintptr_t>(std::abs(cast<mlir::FloatAttr>(constant.getValue()).getValueAsDouble()))};
    Recipe parts;
    for (const Value operand : op->getOperands()) parts.push_back(is_float(operand) ? 1 + of(operand) : 0);
    llvm::sort(parts);
    parts.push_back(reinterpret_cast<uintptr_t>(op->getName().getAsOpaquePointer()));
    return parts;
  }

 private:
  unsigned of(Value value) {
    const unsigned number = numbers_.try_emplace(value, numbers_.size()).first->second;
    classes_.grow(numbers_.size());
    return classes_.findLeader(number);
  }

  bool join(Value first, Value second) {
    const unsigned a = of(first);
    const unsigned b = of(second);
    classes_.join(a, b);
    return a != b;
  }

  // Constants are left out, since 0 and the infinities would join everything.
  void join_all(Operation* op) {
    SmallVector<Value> values(op->getOperands());
    llvm::append_range(values, op->getResults());
    Value first;
    for (const Value value : values) {
      if (!is_float(value) || mlir::matchPattern(value, mlir::m_Constant())) continue;
      if (!first) first = value;
      join(first, value);
    }
  }

  DenseMap<Value, unsigned> numbers_;
  llvm::IntEqClasses classes_;
};

bool may_fuse(Operation* op) {
  auto kernel = op->getParentOfType<tile::KernelOp>();
  return isa<arith::AddFOp, arith::SubFOp>(op) && op->getResult(0).getType().isF32() && kernel &&
         kernel.getFusedMath().value_or(true);
}

void fuse(Operation* sum, unsigned side) {
  OpBuilder builder(sum);
  auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
  const auto signed_term = [&](Value value, unsigned position) {
    const bool is_subtracted = isa<arith::SubFOp>(sum) && position == 1;
    return is_subtracted ? builder.createOrFold<arith::NegFOp>(sum->getLoc(), value) : value;
  };
  const Value factor = signed_term(product.getLhs(), side);
  const Value addend = signed_term(sum->getOperand(1 - side), 1 - side);
  sum->replaceAllUsesWith(math::FmaOp::create(builder, sum->getLoc(), factor, product.getRhs(), addend));
  sum->erase();
  if (product->use_empty()) product.erase();
}

}  // namespace

LogicalResult fuse_products(tile::ProgramOp program) {
  Kinds kinds(program);
  std::set<Kinds::Recipe> rounded;
  for (const arith::MulFOp product : all_in<arith::MulFOp>(program))
    if (!llvm::all_of(product->getUsers(), may_fuse)) rounded.insert(kinds.recipe(product));

  // Of two products in one sum, the kind that the program uses first fuses, whichever side it is on.
  std::map<Kinds::Recipe, size_t> ranks;
  constexpr size_t kNone = SIZE_MAX;
  const auto rank_of = [&](Value term) {
    auto product = term.getDefiningOp<arith::MulFOp>();
    if (!product || rounded.contains(kinds.recipe(product))) return kNone;
    return ranks.try_emplace(kinds.recipe(product), ranks.size()).first->second;
  };
  SmallVector<std::pair<Operation*, unsigned>> fusions;
  for (Operation* sum : all_in<Operation*>(program)) {
    if (!may_fuse(sum)) continue;
    const size_t left = rank_of(sum->getOperand(0));
    const size_t right = rank_of(sum->getOperand(1));
    // Two products that may be the same must cancel exactly.
    if (left != right) fusions.emplace_back(sum, left < right ? 0 : 1);
  }
  for (const auto& [sum, side] : fusions) fuse(sum, side);
  return success();
}

}  // namespace tlc
