#include "compiler/driver/pipeline.h"

#include "compiler/thread/ops.h"
#include "compiler/tile/ops.h"
#include "mlir/Transforms/Passes.h"

namespace tlc {

mlir::DialectRegistry dialects() {
  mlir::DialectRegistry registry;
  registry.insert<tile::TileDialect, thread::ThreadDialect, arith::ArithDialect, math::MathDialect,
                  scf::SCFDialect>();
  return registry;
}

void register_passes() {
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
}

LogicalResult lower_to_threads(mlir::ModuleOp module) { return module.emitError("there are no passes"); }

}  // namespace tlc
