// ptxas moves the constants of a shared address into its instruction, and through a multiply-add it does
// not notice that a register has changed meanwhile. NVRTC chooses the registers, so only its PTX shows this.
//
//   add.s32 %d, %r, 3;
//   add.s32 %r, %r, 32;                 in a loop or a branch
//   mad.lo.s32 %a, %d, 108, %x;
//   st.shared.u32 [%a], %v;       ->    STS [r * 108 + x + 324], with the new r
#pragma once

#include "compiler/thread/ops.h"

namespace tlc {

// Whether ptxas can make that mistake in this PTX.
bool may_use_stale_address(StringRef ptx);

// Hides from ptxas how each shared address was made.
LogicalResult hide_addresses(thread::KernelOp kernel);

}  // namespace tlc
