// The last steps of the statement that has written a fragment, if they scale all of it alike and only maxima
// have been taken since. A positive scale keeps the order, so the maxima and the next reader can apply it.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/infer/line.h"

namespace tlc {

class PendingScale {
 public:
  static std::optional<PendingScale> find(Value fragment, Operation* reader);

  Value apply(OpBuilder& builder, Value element) const;
  void apply(Line& line) const;
  // Scales the maxima instead of the elements. Nothing can be applied after this.
  void postpone();

 private:
  // The statement is the loop, or a branch that has only the loop on its first side.
  PendingScale(Operation* statement, tile::ParallelOp loop, AffineChain chain,
               SmallVector<tile::PartialReduceOp> maxima);

  tile::ParallelOp loop_;
  AffineChain chain_;
  SmallVector<tile::PartialReduceOp> maxima_;
  mlir::IRMapping coefficients_;
  Value keeps_order_;
  Value is_pending_;
};

}  // namespace tlc
