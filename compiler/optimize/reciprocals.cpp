#include "compiler/optimize/reciprocals.h"

#include "compiler/analysis/ranges.h"
#include "mlir/IR/OperationSupport.h"

namespace tlc {
namespace {

// With operands under 2^31, the rounding of the reciprocal adds less than 1 / b to a / b.
constexpr int kFractionBits = 62;
// Each costs a launch eight bytes of arguments and a division.
constexpr unsigned kMostReciprocals = 16;

// On the host, arithmetic on 64 bits can overflow and a division by zero is a fault.
bool is_safe_on_host(Operation* op) {
  if (op->getNumResults() != 1 || !isa<mlir::IntegerType>(op->getResult(0).getType())) return false;
  if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op)) return op->getResult(0).getType().isInteger(32);
  if (isa<arith::DivUIOp, arith::RemUIOp>(op))
    return mlir::getConstantIntValue(op->getOperand(1)).value_or(0) > 0;
  return isa<arith::ConstantOp, arith::TruncIOp, arith::ExtSIOp, arith::MinSIOp, arith::MaxSIOp>(op);
}

}  // namespace

Reciprocals::Reciprocals(thread::KernelOp kernel) : kernel_(kernel), host_(kernel.getLoc()) {
  host_.setInsertionPoint(kernel);
  for (auto [inside, outside] : llvm::zip_equal(kernel.getBody()->getArguments(), kernel.getArguments()))
    on_host_[inside] = outside;
}

Int Reciprocals::divide(Code& code, Int a, Value b) {
  // Each step that the host is spared shortens a launch.
  Ranges ranges;
  auto narrowed = b.getDefiningOp<arith::TruncIOp>();
  const Value divisor = on_host(narrowed && ranges.of(narrowed.getIn()).fits_i32() ? narrowed.getIn() : b);
  if (!divisor || (!reciprocals_.contains(divisor) && reciprocals_.size() == kMostReciprocals)) return a / b;
  if (!reciprocals_.contains(divisor)) reciprocals_[divisor] = pass_reciprocal(divisor, ranges.of(b).low > 0);
  const Int reciprocal = code.integer(reciprocals_[divisor]);
  const Int wide = code.integer(code.make<arith::ExtUIOp>(code.getI64Type(), a));
  const Int carry = (wide * (reciprocal & int64_t{UINT32_MAX})) >> 32;
  return ((wide * (reciprocal >> 32) + carry) >> (kFractionBits - 32)).to_i32();
}

Value Reciprocals::on_host(Value value) {
  if (const auto found = on_host_.find(value); found != on_host_.end()) return found->second;
  Operation* op = value.getDefiningOp();
  const Value copy = op != nullptr ? on_host(op) : Value();
  return on_host_[value] = copy;
}

Value Reciprocals::on_host(Operation* op) {
  if (auto assume = dyn_cast<thread::AssumeOp>(op)) return on_host(assume.getValue());
  if (!is_safe_on_host(op)) return {};
  mlir::IRMapping operands;
  for (const Value operand : op->getOperands()) {
    const Value copy = on_host(operand);
    if (!copy) return {};
    operands.map(operand, copy);
  }
  // Each role has its own copy of a divisor.
  Operation* copy = host_.clone(*op, operands);
  const auto* equal = llvm::find_if(copies_, [&](Operation* earlier) {
    return mlir::OperationEquivalence::isEquivalentTo(earlier, copy,
                                                      mlir::OperationEquivalence::exactValueMatch, nullptr,
                                                      mlir::OperationEquivalence::IgnoreLocations);
  });
  if (equal == copies_.end()) return copies_.emplace_back(copy)->getResult(0);
  copy->erase();
  return (*equal)->getResult(0);
}

Value Reciprocals::pass_reciprocal(Value host_divisor, bool is_positive) {
  const Int divisor = host_.integer(host_divisor).to_i64();
  const Int rounded_up = host_.i64((int64_t{1} << kFractionBits) - 1) / divisor.max(1) + 1;
  const Value reciprocal = is_positive ? rounded_up : rounded_up * divisor.min(1).max(0);
  kernel_.getArgumentsMutable().append(reciprocal);
  SmallVector<mlir::Attribute> names(kernel_.getNames().getValue());
  names.push_back(host_.getStringAttr("reciprocal"));
  kernel_.setNamesAttr(host_.getArrayAttr(names));
  return kernel_.getBody()->addArgument(reciprocal.getType(), kernel_.getLoc());
}

}  // namespace tlc
