// Channels need no barrier. A ring of cp.async needs one a step, and leaves the newer loads running.
// RUN: %gemm | %until insert-barriers | FileCheck %s --check-prefix=CHANNEL
// CHANNEL-NOT: tl.barrier
// CHANNEL: tl.await tma_store pending 0
// RUN: %gemm STAGES=4 'OPTIONS=warp_specialize = false, wgmma = false' | %until insert-barriers \
// RUN:   | FileCheck %s --check-prefix=RING
// RING: scf.for
// RING: tl.await cp_async pending {{[1-9]}}
// RING-NEXT: tl.barrier
// RING-NEXT: tl.copy
// RING-NOT: tl.barrier
// RING: tl.gemm

// RUN: %kernel %s | %until insert-barriers | FileCheck %s
// CHECK: tl.commit : !tl.token<cp_async>
// CHECK-NEXT: tl.await cp_async pending 0
// CHECK-NEXT: tl.fence
// CHECK-NEXT: tl.barrier
// CHECK-NEXT: tl.gemm
// CHECK-NOT: tl.barrier
// CHECK: tl.gemm
tl.copy %xs, %s : !XS, !S
tl.gemm %s, %s, %f : !S, !S, !F
tl.gemm %s, %s, %g : !S, !S, !F
// -----
// The next iteration overwrites what this one reads. Ordinary accesses need no fence.
// CHECK: scf.for
// CHECK-NEXT: tl.barrier
// CHECK: tl.store %{{.*}}, %s[
// CHECK-NEXT: }
// CHECK-NEXT: tl.barrier
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %h, %s : !H, !S
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %first = tl.load %s[%c0, %j] : !S
    tl.store %first, %h[%i, %j] : !H
  }
}
// -----
// A thread that reads only what it has written itself waits for no other.
// CHECK: tl.kernel
// CHECK-NOT: tl.barrier
// CHECK: tl.store %{{.*}}, %h[
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %h, %s : !H, !S
  tl.copy %s, %h : !S, !H
}
// -----
// So it is with a tensor that the kernel writes, and not with one that it only reads.
// CHECK: tl.kernel
// CHECK-NOT: tl.barrier
// CHECK: tl.store %{{.*}}, %y[
// CHECK-NEXT: }
// CHECK-NEXT: tl.barrier
tl.copy %xs, %f : !XS, !F
tl.copy %xs, %ys : !XS, !YS
tl.copy %ys, %g : !YS, !F
// -----
// A tile that a loop only reads is made ready before it.
// CHECK: tl.await cp_async pending 0
// CHECK-NEXT: tl.fence
// CHECK-NEXT: tl.barrier
// CHECK-NEXT: scf.for
// CHECK-NOT: tl.barrier
// CHECK: tl.gemm
tl.copy %xs, %s : !XS, !S
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
}
