// tlc-opt: runs single compiler passes on .mlir text.
#include "compiler/driver/pipeline.h"
#include "compiler/emit/emitter.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

namespace {

struct EmitCuda : mlir::PassWrapper<EmitCuda, mlir::OperationPass<mlir::ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitCuda)

  llvm::StringRef getArgument() const override { return "tl-emit-cuda"; }
  llvm::StringRef getDescription() const override {
    return "Print thread IR as CUDA C++ on standard output; add -o /dev/null to get nothing else";
  }
  void runOnOperation() override {
    if (const auto source = tlc::emit_cuda(getOperation()); succeeded(source))
      llvm::outs() << source->text();
    else
      signalPassFailure();
  }
};

}  // namespace

int main(int argc, char** argv) {
  tlc::register_passes();
  const mlir::PassRegistration<EmitCuda> emit_cuda;
  mlir::DialectRegistry registry = tlc::dialects();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "tlc pass driver\n", registry));
}
