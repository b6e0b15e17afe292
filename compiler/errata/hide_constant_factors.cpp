// Where mma.sync has no 8-bit floats, ptxas widens them, and can get a word wrong that it finds to be
// constant. So each word is combined with a zero that only the launch knows.
//
//   thread.mma_sync %a0, ...   ->   thread.mma_sync (%a0 ^ thread.special block_row), ...
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {

LogicalResult hide_constant_factors(thread::KernelOp kernel) {
  kernel.walk([](thread::MmaSyncOp product) {
    if (!tile::is_fp8(product.getElement()) || target_of(product).has(kFp8MmaSync)) return;
    OpBuilder builder(product);
    const Value zero = thread::SpecialOp::create(builder, product.getLoc(), thread::Special::BlockRow);
    // The accumulator's registers come last.
    for (mlir::OpOperand& word : product->getOpOperands().drop_back(product->getNumResults()))
      word.set(arith::XOrIOp::create(builder, product.getLoc(), word.get(), zero));
  });
  return success();
}

}  // namespace tlc
