// A product that starts afresh from a tile which the threads fill runs late, ahead of the one that follows the
// work. The warps arrive once they have filled one slot and read the other, and wait only in the next step.
// RUN: %kernel %s | %until insert-barriers | FileCheck %s
// RUN: %kernel %s 'OPTIONS=overlap = false' | %until insert-barriers | FileCheck %s --check-prefix=OFF
// OFF-NOT: tl.barrier_arrive

// CHECK: tl.alloc "t" {exchanged{{.*}}slots = 2
// CHECK: scf.for
// CHECK-NOT: tl.barrier
// CHECK: tl.barrier_wait
// CHECK-NEXT: tl.gemm %{{[0-9]+}}, %s, %fresh
// CHECK-NOT: tl.barrier
// CHECK: tl.gemm %h, %s, %g
// CHECK-NOT: tl.barrier
// CHECK: tl.await wgmma pending 1 frees %fresh
// CHECK-NEXT: tl.fence
// CHECK-NEXT: tl.barrier_arrive
%fresh = tl.alloc "fresh" : !F
tl.copy %xs, %s : !XS, !S
tl.fill %zero, %g : !F
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f {clear} : !S, !S, !F
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %score = tl.load %f[%i, %j] : !F
    %rounded = arith.truncf %score : f32 to f16
    tl.store %rounded, %h[%i, %j] : !H
  }
  tl.copy %f, %t : !F, !S
  tl.gemm %h, %s, %g : !H, !S, !F
  tl.gemm %t, %s, %fresh {clear, transpose_a} : !S, !S, !F
  tl.copy %fresh, %ys {add} : !F, !YS
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
tl.copy %g, %zs : !F, !XS
