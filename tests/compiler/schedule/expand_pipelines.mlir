// A shared tile that lives through three stages becomes a ring, and the steady loop has no guard.
// RUN: %gemm STAGES=3 'OPTIONS=warp_specialize = false' | %until expand-pipelines | FileCheck %s --check-prefix=RING
// RING: tl.alloc "a" {{.*}} slots = 3
// RING-COUNT-4: tl.copy
// RING-NOT: tl.gemm
// RING: scf.for %{{.*}} = %c2_i64
// RING-NOT: scf.if
// RING: tl.rotate
// RING-NOT: scf.if
// RING: tl.gemm
// RING-NEXT: } {tl.pipeline
// RING-NOT: tl.copy
// RING-COUNT-2: tl.gemm

// A fragment gets a copy for each stage. A loop without iterations runs nothing.
// RUN: %kernel %s | %until expand-pipelines | FileCheck %s
// CHECK: scf.if
// CHECK: tl.fill %{{.*}}, %[[NEW:f[_0-9]*]]
// CHECK-NEXT: tl.copy %[[NEW]], %[[OLD:f[_0-9]*]]
// CHECK: scf.for
// CHECK: tl.fill %{{.*}}, %[[NEW]]
// CHECK: tl.copy %[[OLD]], %g
// CHECK-NEXT: tl.copy %[[NEW]], %[[OLD]]
// CHECK-NEXT: } {tl.pipeline
// CHECK: tl.copy %[[OLD]], %g
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
  tl.copy %f, %g : !F, !F
} {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [0, 1]>}
