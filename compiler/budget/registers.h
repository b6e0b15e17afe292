// The registers that a kernel's threads have, and those that its fragments take.
#pragma once

#include "compiler/analysis/liveness.h"
#include "compiler/target/registers.h"

namespace tlc {

RegisterPlan register_plan(tile::KernelOp kernel);

// The 32-bit registers that a fragment takes in each thread. Without a layout, if spread evenly.
int64_t register_count(Value fragment, int threads);

// What the fragments cannot do without. With fewer, ptxas would keep them in local memory or fail on a wgmma.
Pressure least_registers(tile::KernelOp kernel);

// The most that the matrices take that are live at once. Vectors count among ptxas's scratch registers.
int64_t matrix_registers(tile::KernelOp kernel);
// The same if all the matrices that `scope` uses were live at once.
int64_t all_matrix_registers(Operation* scope);

// Whether so many threads would hold `copies` of each live fragment without spills, with the registers of
// `plan`. For choices that come before layouts.
bool would_hold_fragments(tile::KernelOp kernel, int threads, const RegisterPlan& plan, int64_t copies = 1);

// Whether a block's registers leave its multiprocessor no room for another.
bool fills_register_file(tile::KernelOp kernel);

}  // namespace tlc
