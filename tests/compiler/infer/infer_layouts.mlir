// Attention needs no conversion.
// RUN: %attention 'OPTIONS=overlap = false' | %until infer-layouts 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHAIN '--implicit-check-not={{remark|_staged|_converted}}'
// CHAIN: tl.alloc "s" {{.*}} reason = "accumulator of a product"
// CHAIN: tl.alloc "p" {{.*}} reason = "first operand of a product"
// CHAIN: tl.alloc "top" {layout = #tl.layout<register = [2:d0*8], lane = [4:replica, 8:d0*1], warp = [8:d0*16]>

// A reduction across warps meets in shared memory.
