// RUN: %kernel %s | %until settle-accumulators | FileCheck %s

// CHECK: tl.role consumer
// CHECK: tl.channel_release %s :
// CHECK-NEXT: }
// CHECK-NEXT: tl.await wgmma pending 0 frees %f
// CHECK: tl.channel_release %t :
// CHECK-NEXT: }
// CHECK-NOT: tl.await
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
  tl.gemm %s, %s, %f : !S, !S, !F
} {tl.pipeline = #tl.pipeline<num_stages = 3>}
scf.for %k = %c0 to %m step %c1 : i64 {
  tl.copy %xs, %t : !XS, !S
  tl.gemm %t, %t, %f : !S, !S, !F
} {tl.pipeline = #tl.pipeline<num_stages = 3>}
