// tlc-opt: runs single compiler passes on .mlir text.
#include "compiler/driver/pipeline.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char** argv) {
  tlc::register_passes();
  mlir::DialectRegistry registry = tlc::dialects();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "tlc pass driver\n", registry));
}
