// RUN: %kernel %s | %until wait-ahead | FileCheck %s
// RUN: %kernel %s 'OPTIONS=overlap = false' | %until wait-ahead | FileCheck %s --check-prefix=NONE
// These have work or a product running while they wait.
// RUN: %gemm | %until wait-ahead | FileCheck %s --check-prefix=NONE
// RUN: %attention | %until wait-ahead | FileCheck %s --check-prefix=NONE
// NONE-NOT: tl.channel_wait_ahead

// CHECK: tl.channel_wait_ahead %s
// CHECK: scf.for
// CHECK: tl.channel_advance %s
// CHECK: tl.gemm
// CHECK: scf.if
// CHECK-NEXT: tl.channel_wait_ahead %s
// CHECK-NEXT: }
// CHECK-NEXT: tl.await wgmma pending 0
scf.for %k = %c0 to %N step %c1 : i64 {
  %next = tl.slice %x[%k, %c0] [64, 64] : !X to !XS
  tl.copy %next, %s : !XS, !S
  tl.gemm %s, %s, %f {clear} : !S, !S, !F
  tl.reduce max %f, %row axis 1 {accumulate} : !F, !R
} {tl.pipeline = #tl.pipeline<num_stages = 3>}
