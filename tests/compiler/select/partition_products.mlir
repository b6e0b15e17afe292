// RUN: %gemm | %until partition-products | FileCheck %s --check-prefix=ROWS
// ROWS: tl.gemm {{.*}} by wgmma {{.*}} warp = [8:d0*16]>
// RUN: %gemm 'POLICY=policy full_column' | %until partition-products | FileCheck %s --check-prefix=COLUMNS
// COLUMNS: tl.gemm {{.*}} by wgmma {{.*}} warp = [4:d0*16, 2:d1*64]>
// RUN: %gemm 'OPTIONS=wgmma = false' | %until partition-products | FileCheck %s --check-prefix=SQUARE
// SQUARE: tl.gemm {{.*}} by mma_sync {{.*}} warp = [4:d0*32, 2:d1*64]>

// RUN: %gemm M=40 | %until partition-products | FileCheck %s --check-prefix=SWAPPED
// SWAPPED: tl.gemm {{.*}} by wgmma {{.*}} warp = [8:d1*16]>, swapped
// RUN: %gemm M=32 N=96 | %until partition-products 2>&1 | FileCheck %s --check-prefix=FEW
// FEW: remark: this product uses mma.sync, not wgmma: 32 rows are no multiple of 64
// RUN: %gemm 'OPTIONS=threads = 64' | %until partition-products 2>&1 | FileCheck %s --check-prefix=WARPS
// WARPS: remark: {{.*}} 64 threads are no whole warpgroups
// RUN: %gemm M=64 N=512 'POLICY=policy full_row' | %until partition-products 2>&1 \
// RUN:   | FileCheck %s --check-prefix=IDLE
// IDLE: remark: the policy cannot keep every warp busy on 64 x 512, so the accumulator is cut 1 x 2
// RUN: %gemm K=24 | %until partition-products 2>&1 | FileCheck %s --check-prefix=SHAPE
// SHAPE: remark: this product does not use tensor cores, {{.*}} it is f16 128 x 128 x 24
// SHAPE: tl.gemm %a, %b, %c :
// RUN: %attention 'POLICY=policy full_column' | %until partition-products 2>&1 | FileCheck %s --check-prefix=SPREAD
// SPREAD: remark: 'p' goes through shared memory here: several warps hold each of its rows

// Only the first operand can come from registers.
// RUN: %kernel %s | %until partition-products | FileCheck %s
// CHECK: tl.copy %h, %h_staged
// CHECK-NEXT: tl.gemm %h, %h_staged, %f by wgmma
tl.gemm %h, %h, %f : !H, !H, !F
