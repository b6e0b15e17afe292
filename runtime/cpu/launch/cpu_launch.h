// Hands a checked launch to the devices that run on the CPU.
#pragma once

#include "compiler/tile/ops.h"
#include "runtime/cpu/common/console.h"
#include "runtime/launcher/binding/binding.h"

namespace tlc {

void launch_on_ref(tile::ProgramOp program, const plan::Signature& signature, Launch& launch,
                   cpu::Console& console);

// `program` is the lowered one that `plan` was extracted from.
void launch_on_sim(tile::ProgramOp program, const plan::Plan& plan, Launch launch, uint64_t seed,
                   cpu::Console& console);

}  // namespace tlc
