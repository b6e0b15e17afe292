// slope * x + shift, in scalars of f32 that are built as affine chains are followed.
#pragma once

#include "compiler/infer/affine_chain.h"

namespace tlc {

class Line {
 public:
  Line(OpBuilder& builder, Location location) : builder_(&builder), location_(location) {}

  void follow(const AffineChain& chain, const mlir::IRMapping& mapping);
  void multiply(Value factor);
  // Leaves x as it is, unless the condition holds. The line must be moderate if it does.
  void keep_if(Value condition);

  Value slope() { return slope_; }
  Value shift() { return shift_ ? shift_ : constant(-0.0F); }
  // Whether one multiply-add stands for the chains, but for rounding.
  Value is_moderate();
  Value keeps_order() { return both(at_least(slope_, 0), is_moderate()); }

  Value constant(float value) { return make<arith::ConstantOp>(builder_->getF32FloatAttr(value)); }

 private:
  template <typename Op, typename... Operands>
  Value make(Operands... operands) {
    return builder_->createOrFold<Op>(location_, operands...);
  }
  Value truth() { return make<arith::ConstantOp>(builder_->getBoolAttr(true)); }
  Value both(Value a, Value b) { return make<arith::AndIOp>(a, b); }
  Value at_most(Value value, float most) {
    return make<arith::CmpFOp>(arith::CmpFPredicate::OLE, value, constant(most));
  }
  Value at_least(Value value, float least) {
    return make<arith::CmpFOp>(arith::CmpFPredicate::OGE, value, constant(least));
  }
  void add(Value term);

  OpBuilder* builder_;
  Location location_;
  Value slope_ = constant(1);
  Value shift_;  // null until a term is added
  Value terms_;  // the sum of the magnitudes of the shift's terms
  Value has_moderate_slopes_ = truth();
};

}  // namespace tlc
