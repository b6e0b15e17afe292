// Remarks: what the compiler tells the user when it passes over a technique.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// `technique` is the name of the option that governs it, where there is one.
inline mlir::InFlightDiagnostic remark(Location location, llvm::StringLiteral technique) {
  mlir::InFlightDiagnostic diagnostic = mlir::emitRemark(location);
  diagnostic.getUnderlyingDiagnostic()->getMetadata().emplace_back(StringRef(technique));
  return diagnostic;
}

// Empty for a diagnostic that `remark` has not made.
inline StringRef technique_of(mlir::Diagnostic& diagnostic) {
  return diagnostic.getMetadata().empty() ? "" : diagnostic.getMetadata().front().getAsString();
}

}  // namespace tlc
