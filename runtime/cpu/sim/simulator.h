// The `sim` device: runs thread IR on the CPU and checks it for hazards.
#pragma once

#include <span>

#include "compiler/thread/ops.h"
#include "runtime/cpu/common/console.h"
#include "runtime/launcher/binding/arguments.h"

namespace tlc::sim {

// Few, so that the blocks of a persistent kernel take several tiles each.
inline constexpr int kMultiprocessors = 4;

// Runs one launch. `seed` decides the order of warps and when asynchronous work completes.
// Throws tl::Error, with the user's lines, for a hazard.
void run(thread::KernelOp kernel, int64_t blocks, std::span<const KernelArgument> arguments, uint64_t seed,
         cpu::Console& console);

}  // namespace tlc::sim
