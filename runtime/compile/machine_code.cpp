#include "runtime/compile/machine_code.h"

#include "compiler/emit/emitter.h"
#include "compiler/emit/extrema.h"
#include "compiler/emit/stale_addresses.h"
#include "runtime/compile/nvrtc.h"
#include "runtime/fail.h"

namespace tlc {

MachineCode compile_threads(ParsedModule& lowered, const plan::Plan& plan) {
  Workarounds used;
  while (true) {
    auto lock = lowered.lock();
    Listing cuda = lowered.take(emit_cuda(lowered.module(), used));
    lock.unlock();
    Binary binary = compile_cuda(cuda.text_with_directives(), plan);
    const bool loses_minus = may_lose_minus(binary.ptx);
    const bool is_stale = !used.whole_addresses && may_use_stale_address(binary.ptx);
    if (!loses_minus && !is_stale) return {std::move(cuda), std::move(binary)};
    if (loses_minus && used.extrema_apart) {
      throw_error(
          "'{}' has two min.s32 or two max.s32 in a row with a negated operand, whose minus ptxas 13.0 "
          "loses; "
          "if they are in inline PTX, write them with `min` or `max`",
          plan.signature.name);
    }
    used.extrema_apart |= loses_minus;
    used.whole_addresses |= is_stale;
  }
}

}  // namespace tlc
