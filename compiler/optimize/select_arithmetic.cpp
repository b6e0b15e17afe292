// Turns float arithmetic into what the hardware has: f16 and bf16 are computed in pairs, or in f32,
// exponentials go to the special function unit, and two roundings that fill a word become one instruction.
//
//   thread.pack (arith.truncf %a), (arith.truncf %b)   ->   thread.round_pair %a, %b
#include <numbers>

#include "compiler/optimize/bytes.h"
#include "compiler/passes.h"
#include "compiler/tile/ops.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace tlc {
namespace {

bool is_half(Type type) { return type.isF16() || type.isBF16(); }

std::optional<thread::PairOperation> pair_operation(Operation* op) {
  using enum thread::PairOperation;
  if (op == nullptr || !op->hasOneUse()) return std::nullopt;
  return llvm::TypeSwitch<Operation*, std::optional<thread::PairOperation>>(op)
      .Case([](arith::AddFOp) { return Add; })
      .Case([](arith::SubFOp) { return Subtract; })
      .Case([](arith::MulFOp) { return Multiply; })
      .Case([](arith::MaximumFOp) { return Maximum; })
      .Case([](arith::MinimumFOp) { return Minimum; })
      .Default(std::nullopt);
}

// What an i32 is shifted right from, and by how much.
std::pair<Value, int64_t> as_shift(Value value) {
  auto shift = value.getDefiningOp<arith::ShRUIOp>();
  const std::optional<int64_t> count = shift ? mlir::getConstantIntValue(shift.getRhs()) : std::nullopt;
  return count ? std::pair<Value, int64_t>(shift.getLhs(), *count) : std::pair<Value, int64_t>(value, 0);
}

// For two fields of one byte, a word with each in the low byte of its half, by one multiplication. Else null.
Value spread_fields(Code& code, Value low, Value high) {
  const auto [byte, low_shift] = as_shift(low);
  const auto [other, high_shift] = as_shift(high);
  auto extension = byte.getDefiningOp<arith::ExtUIOp>();
  const int64_t distance = high_shift - low_shift;
  if (byte != other || !extension || !extension.getIn().getType().isInteger(8) || distance < 1 ||
      distance > 8)
    return {};
  return code.integer(low) * (1 + (int64_t{1} << (16 - distance)));
}

// The word of the low halves of two i32, with the masks that both have applied to the whole of it.
Value paired_bits(Code& code, Value low, Value high) {
  Operation* first = low.getDefiningOp();
  Operation* second = high.getDefiningOp();
  llvm::APInt mask;
  if (!llvm::isa_and_present<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(first) || second == nullptr ||
      first->getName() != second->getName() || first->getOperand(1) != second->getOperand(1) ||
      !mlir::matchPattern(first->getOperand(1), mlir::m_ConstantInt(&mask))) {
    const Value low_half = code.fold<arith::TruncIOp>(code.getI16Type(), low);
    return code.fold<thread::PackOp>(
        ValueRange{low_half, code.fold<arith::TruncIOp>(code.getI16Type(), high)});
  }
  Value word = isa<arith::AndIOp>(first) && mask.isIntN(8)
                   ? spread_fields(code, first->getOperand(0), second->getOperand(0))
                   : Value();
  if (!word) word = paired_bits(code, first->getOperand(0), second->getOperand(0));
  const Value both = code.i32(llvm::APInt::getSplat(32, mask.trunc(16)).getSExtValue());
  Operation* copy = code.insert(first->clone());
  copy->setOperands({word, both});
  // Left to itself, ptxas takes an instruction for each constant.
  auto masked = word.getDefiningOp<arith::AndIOp>();
  if (!masked || !isa<arith::XOrIOp>(copy)) return copy->getResult(0);
  return code.make<tile::InlinePtxOp>(word.getType(), "lop3.b32 $0, $1, $2, $3, 0x6a;", copy->getResult(0),
                                      ValueRange{masked.getLhs(), masked.getRhs(), both});
}

// The i32 of whose low half a float has the bits, or null.
Value bits_behind(Value half) {
  auto bitcast = half.getDefiningOp<arith::BitcastOp>();
  auto truncation = bitcast ? bitcast.getIn().getDefiningOp<arith::TruncIOp>() : nullptr;
  return truncation && truncation.getIn().getType().isInteger(32) ? truncation.getIn() : Value();
}

// The word of two values, computed on pairs as far back as they are computed alike.
Value paired(Code& code, Value low, Value high) {
  Operation* first = low.getDefiningOp();
  Operation* second = high.getDefiningOp();
  if (bits_behind(low) && bits_behind(high)) return paired_bits(code, bits_behind(low), bits_behind(high));
  if (const Value halves = halves_of_bytes(code, low, high)) return halves;
  const std::optional<thread::PairOperation> operation = pair_operation(first);
  if (!operation || operation != pair_operation(second))
    return code.fold<thread::PackOp>(ValueRange{low, high});
  const Value lhs = paired(code, first->getOperand(0), second->getOperand(0));
  const Value rhs = paired(code, first->getOperand(1), second->getOperand(1));
  return code.make<thread::PairOp>(*operation, lhs, rhs, low.getType());
}

Value pair_up(Code& code, thread::PackOp pack) {
  const auto values = pack.getValues();
  return is_half(values[0].getType()) ? paired(code, values[0], values[1]) : Value();
}

// 1 + exp(x), the denominator of a sigmoid, needs none of the special cases of a full division.
bool is_one_plus_exponential(Value value) {
  auto sum = value.getDefiningOp<arith::AddFOp>();
  return sum && llvm::any_of(std::array{0, 1}, [&](int side) {
           auto power = sum->getOperand(side).getDefiningOp<thread::ApproximateOp>();
           return power && power.getFunction() == thread::Approximation::Exp2 &&
                  mlir::matchPattern(sum->getOperand(1 - side), mlir::m_OneFloat());
         });
}

// An IEEE division branches for each element. This one does not, and all of its work on the divisor is
// shared by the elements that have the same one. One correction makes it round correctly, except within
// about 2^-20 of a tie. `by_reciprocal` shares the correction too, and rounds twice.
Value divide(Code& code, Value dividend, Value divisor, bool by_reciprocal) {
  auto constant = [&](float value) -> Value {
    return code.make<arith::ConstantOp>(code.getF32FloatAttr(value));
  };
  auto compare = [&](arith::CmpFPredicate predicate, Value a, Value b) {
    return code.fold<arith::CmpFOp>(predicate, a, b);
  };
  // Both are scaled so that the reciprocal is a normal number.
  constexpr float kFar = 0x1p64F;
  const Value size = code.fold<math::AbsFOp>(divisor);
  const Value large = compare(arith::CmpFPredicate::OGT, size, constant(kFar));
  const Value small = compare(arith::CmpFPredicate::OLT, size, constant(1 / kFar));
  const Value one = constant(1);
  const Value down = code.fold<arith::SelectOp>(large, constant(1 / kFar), one);
  const Value scale = code.fold<arith::SelectOp>(small, constant(kFar), down);
  dividend = code.fold<arith::MulFOp>(dividend, scale);
  divisor = code.fold<arith::MulFOp>(divisor, scale);

  const Value reciprocal =
      mlir::matchPattern(divisor, mlir::m_Constant())
          ? code.fold<arith::DivFOp>(one, divisor)
          : code.make<thread::ApproximateOp>(thread::Approximation::Reciprocal, divisor).getResult();
  const Value top = by_reciprocal ? one : dividend;
  const Value estimate = by_reciprocal ? reciprocal : code.make<arith::MulFOp>(top, reciprocal);
  const Value remainder = code.make<math::FmaOp>(code.fold<arith::NegFOp>(divisor), estimate, top);
  const Value corrected = code.make<math::FmaOp>(remainder, reciprocal, estimate);
  // The estimate is already right where the correction would turn an infinity into NaN, or -0 into 0.
  const Value quotient = code.make<arith::SelectOp>(compare(arith::CmpFPredicate::ONE, corrected, estimate),
                                                    corrected, estimate);
  return by_reciprocal ? code.make<arith::MulFOp>(dividend, quotient) : quotient;
}

// The unit flushes a reciprocal under 2^-126, and a large dividend would bring that error to light.
Value divide_by_at_least_one(Code& code, Value dividend, Value divisor) {
  const auto reciprocal = [&](Value value) -> Value {
    return code.make<thread::ApproximateOp>(thread::Approximation::Reciprocal, value);
  };
  if (mlir::matchPattern(dividend, mlir::m_OneFloat())) return reciprocal(divisor);
  const Value quarter = code.make<arith::ConstantOp>(code.getF32FloatAttr(0.25F));
  Operation* sum = divisor.getDefiningOp();
  const Value power = sum->getOperand(mlir::matchPattern(sum->getOperand(0), mlir::m_OneFloat()) ? 1 : 0);
  const Value fourfold = reciprocal(code.make<math::FmaOp>(power, quarter, quarter));
  return code.make<arith::MulFOp>(dividend, code.make<arith::MulFOp>(fourfold, quarter));
}

void promote(Code& code, Operation* op) {
  code.location = op->getLoc();
  code.setInsertionPoint(op);
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op))
    return;
  const Type f32 = code.getF32Type();
  Value result = op->getResult(0);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) return;
  for (mlir::OpOperand& operand : op->getOpOperands())
    if (is_half(operand.get().getType())) operand.set(code.fold<arith::ExtFOp>(f32, operand.get()));
  const Type half = result.getType();
  if (!is_half(half)) return;
  result.setType(f32);
  code.setInsertionPointAfter(op);
  auto rounded = code.make<arith::TruncFOp>(half, result);
  result.replaceAllUsesExcept(rounded, rounded);
}

Value approximate_exp2(Code& code, math::Exp2Op power) {
  return code.make<thread::ApproximateOp>(thread::Approximation::Exp2, power.getOperand());
}

Value approximate_exp(Code& code, math::ExpOp power) {
  const Value exponent = code.fold<arith::MulFOp>(
      power.getOperand(), code.make<arith::ConstantOp>(code.getF32FloatAttr(std::numbers::log2e_v<float>)));
  return code.make<thread::ApproximateOp>(thread::Approximation::Exp2, exponent);
}

Value divide_without_branches(Code& code, arith::DivFOp quotient) {
  if (is_one_plus_exponential(quotient.getRhs()))
    return divide_by_at_least_one(code, quotient.getLhs(), quotient.getRhs());
  return divide(code, quotient.getLhs(), quotient.getRhs(),
                quotient.getFastmath() == arith::FastMathFlags::arcp);
}

template <typename Conversion>
Value convert_byte(Code& code, Conversion conversion) {
  return float_of_byte(code, conversion);
}

Value round_in_pairs(Code& code, thread::PackOp pack) {
  SmallVector<Value> reals;
  for (const Value value : pack.getValues()) {
    auto rounding = value.getDefiningOp<arith::TruncFOp>();
    if (!rounding || !rounding.getIn().getType().isF32()) return {};
    reals.push_back(rounding.getIn());
  }
  const Type element = pack.getValues()[0].getType();
  if (reals.size() == 2) return code.make<thread::RoundPairOp>(reals[0], reals[1], element);
  // The instruction would take the infinities from e5m2.
  if (!isa<mlir::Float8E4M3FNType>(element)) return {};
  return code.make<thread::RoundBytesOp>(reals[0], reals[1], reals[2], reals[3]);
}

Value skip_exact_rounding(Code& code, thread::RoundPairOp pair) {
  SmallVector<Value> halves;
  for (const Value real : pair->getOperands()) {
    auto widening = real.getDefiningOp<arith::ExtFOp>();
    if (!widening || widening.getIn().getType() != pair.getElement()) return {};
    halves.push_back(widening.getIn());
  }
  return code.fold<thread::PackOp>(ValueRange(halves));
}

// What follows a pair takes its halves, and does not round their numbers again.
void reuse_halves(thread::RoundPairOp pair) {
  OpBuilder builder(pair->getBlock(), std::next(pair->getIterator()));
  for (const auto [half, real] : llvm::enumerate(pair->getOperands())) {
    for (Operation* user : llvm::to_vector(real.getUsers())) {
      auto rounding = dyn_cast<arith::TruncFOp>(user);
      if (!rounding || rounding.getType() != pair.getElement()) continue;
      const Value taken = thread::UnpackOp::create(builder, pair.getLoc(), rounding.getType(), pair, half);
      rounding.getResult().replaceUsesWithIf(taken, [&](mlir::OpOperand& use) {
        return use.getOwner()->getBlock() == pair->getBlock() && pair->isBeforeInBlock(use.getOwner());
      });
    }
  }
}

// The pattern of a function that builds an operation's replacement, or gives null.
template <typename Op>
void add(mlir::RewritePatternSet& patterns, Value (*replacement)(Code&, Op)) {
  struct Pattern : mlir::OpRewritePattern<Op> {
    Pattern(mlir::MLIRContext* context, Value (*build)(Code&, Op))
        : mlir::OpRewritePattern<Op>(context), build(build) {}

    LogicalResult matchAndRewrite(Op op, mlir::PatternRewriter& rewriter) const override {
      Code code(op.getLoc());
      code.setInsertionPoint(op);
      const Value value = build(code, op);
      if (value) rewriter.replaceOp(op, value);
      return success(value != nullptr);
    }

    Value (*build)(Code&, Op);
  };
  patterns.add<Pattern>(patterns.getContext(), replacement);
}

template <typename... Functions>
void rewrite_once(thread::KernelOp kernel, Functions... functions) {
  mlir::RewritePatternSet patterns(kernel.getContext());
  (add(patterns, functions), ...);
  mlir::walkAndApplyPatterns(kernel, std::move(patterns));
}

}  // namespace

LogicalResult select_arithmetic(thread::KernelOp kernel) {
  const bool is_fast = kernel.getFusedMath().value_or(true);
  if (is_fast) rewrite_once(kernel, pair_up);
  Code code(kernel.getLoc());
  kernel.getBody()->walk([&](Operation* op) { promote(code, op); });
  if (is_fast) rewrite_once(kernel, approximate_exp2, approximate_exp, divide_without_branches);
  rewrite_once(kernel, convert_byte<arith::SIToFPOp>, convert_byte<arith::UIToFPOp>, widened_in_pairs,
               round_in_pairs, permuted_bytes);
  rewrite_once(kernel, skip_exact_rounding);
  kernel.walk(reuse_halves);
  return success();
}

}  // namespace tlc
