#include "compiler/optimize/displacements.h"

#include "compiler/analysis/ranges.h"
#include "compiler/optimize/reciprocals.h"

namespace tlc {
namespace {

class Splitter {
 public:
  struct Parts {
    Value varying;
    Value fixed;
  };

  explicit Splitter(Code& code) : code_(code) {}

  // Either may be null.
  Parts split(Value value, int depth = 0) {
    constexpr int kDeepest = 12;
    if (thread::is_constant_when_unrolled(value)) return {{}, wide(value)};
    Operation* op = value.getDefiningOp();
    Parts parts;
    if (op == nullptr || depth == kDeepest) return {wide(value), {}};
    if (isa<arith::ExtSIOp, arith::ExtUIOp>(op) && op->getOperand(0).getType().isInteger(32) &&
        is_small(op->getOperand(0))) {
      parts = split(op->getOperand(0), depth + 1);
    } else if (isa<arith::AddIOp>(op) && never_wraps(op)) {
      const Parts a = split(op->getOperand(0), depth + 1);
      const Parts b = split(op->getOperand(1), depth + 1);
      if (a.fixed || b.fixed) parts = {sum(a.varying, b.varying), sum(a.fixed, b.fixed)};
    } else if (isa<arith::MulIOp>(op) && never_wraps(op)) {
      const std::optional<int64_t> factor = mlir::getConstantIntValue(op->getOperand(1));
      if (factor) parts = split(op->getOperand(0), depth + 1);
      for (Value* part : {&parts.varying, &parts.fixed})
        if (*part && factor) *part = code_.integer(*part) * *factor;
    }
    return parts.fixed ? parts : Parts{wide(value), {}};
  }

 private:
  Value wide(Value value) {
    return value.getType().isInteger(64) ? value : Value(code_.integer(value).to_i64());
  }
  Value sum(Value a, Value b) { return a && b ? Value(code_.integer(a) + b) : a ? a : b; }
  bool is_small(Value value) { return ranges_.of(value).low >= 0 && ranges_.of(value).high < INT32_MAX; }
  bool never_wraps(Operation* op) {
    return op->getResult(0).getType().isInteger(64) ||
           (is_small(op->getResult(0)) && is_small(op->getOperand(0)) && is_small(op->getOperand(1)));
  }

  Code& code_;
  Ranges ranges_;
};

}  // namespace

DenseSet<Operation*> separate_displacements(thread::KernelOp kernel) {
  DenseSet<Operation*> sums;
  Code code(kernel.getLoc());
  Splitter splitter(code);
  kernel.walk([&](Operation* op) {
    llvm::TypeSwitch<Operation*>(op).Case<thread::LoadGlobalOp, thread::StoreGlobalOp, thread::PrefetchOp>(
        [&](auto access) {
          code.location = op->getLoc();
          code.setInsertionPoint(op);
          const auto [varying, fixed] = splitter.split(access.getOffset());
          if (!varying || !fixed) return;
          const auto sum = code.make<arith::AddIOp>(varying, fixed);
          sums.insert(sum);
          access.getOffsetMutable().assign(sum->getResult(0));
        });
  });
  return sums;
}

}  // namespace tlc
