#include "runtime/jit/compile/machine_code.h"

#include "compiler/emit/emitter.h"
#include "llvm/ADT/ScopeExit.h"
#include "runtime/jit/compile/nvrtc.h"

namespace tlc {

MachineCode compile_threads(ParsedModule& lowered, const plan::Plan& plan) {
  MachineCode code;
  auto lock = lowered.lock();
  lowered.check(
      nvrtc_workarounds().translate_safely(lowered.module(), [&](mlir::ModuleOp module) -> StringRef {
        code.cuda = lowered.take(emit_cuda(module));
        lock.unlock();
        const llvm::scope_exit relock([&] { lock.lock(); });
        code.binary = compile_cuda(code.cuda.text_with_directives(), plan);
        return code.binary.ptx;
      }));
  return code;
}

}  // namespace tlc
