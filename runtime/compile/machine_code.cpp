#include "runtime/compile/machine_code.h"

#include "compiler/emit/emitter.h"
#include "compiler/emit/extrema.h"
#include "runtime/compile/nvrtc.h"
#include "runtime/fail.h"

namespace tlc {

MachineCode compile_threads(ParsedModule& lowered, const plan::Plan& plan) {
  for (const Extrema extrema : {Extrema::kPlain, Extrema::kApart}) {
    auto lock = lowered.lock();
    Listing cuda = lowered.take(emit_cuda(lowered.module(), extrema));
    lock.unlock();
    Binary binary = compile_cuda(cuda.text_with_directives(), plan);
    if (!may_lose_minus(binary.ptx)) return {std::move(cuda), std::move(binary)};
  }
  throw_error(
      "'{}' has two min.s32 or two max.s32 in a row with a negated operand, whose minus ptxas 13.0 loses; if "
      "they are in inline PTX, write them with `min` or `max`",
      plan.signature.name);
}

}  // namespace tlc
