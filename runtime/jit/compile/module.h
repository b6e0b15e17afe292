// A program's IR in an MLIR context of its own, with MLIR's diagnostics turned into tlc's.
#pragma once

#include <tl/runtime.h>

#include <mutex>

#include "compiler/tile/ops.h"
#include "runtime/launcher/support/process_mutex.h"

namespace tlc {

class ParsedModule {
 public:
  // Parses and verifies text that may come from a user.
  explicit ParsedModule(const tl::Program& program);

  [[nodiscard]] mlir::ModuleOp module() const { return *module_; }
  [[nodiscard]] tile::ProgramOp program() const { return cast<tile::ProgramOp>(module().getBody()->front()); }
  // The context is single-threaded: hold this to use a module that other threads can reach.
  [[nodiscard]] std::unique_lock<ProcessMutex> lock() { return std::unique_lock(mutex_); }
  // The same, and calls `while_waiting` now and then, which may throw.
  [[nodiscard]] std::unique_lock<ProcessMutex> lock(llvm::function_ref<void()> while_waiting);

  // Throws the errors reported so far as one tl::Error, if there are any or the step has failed.
  void check(LogicalResult step);
  template <typename Result>
  Result take(FailureOr<Result> step) {
    check(step);
    return std::move(*step);
  }

  [[nodiscard]] const std::vector<tl::Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  void record(mlir::Diagnostic& diagnostic);

  ProcessMutex mutex_;
  std::vector<std::string> errors_;
  std::vector<tl::Diagnostic> diagnostics_;
  mlir::MLIRContext context_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

}  // namespace tlc
