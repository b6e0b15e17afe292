// RUN: %kernel %s 'OPTIONS=overlap = false' | %until wait-for-nothing | FileCheck %s

// CHECK: tl.role consumer
// CHECK: tl.await wgmma pending 0{{$}}
// CHECK-NEXT: scf.for
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f {clear} : !S, !S, !F
  tl.copy %g, %ys : !F, !YS
  tl.gemm %s, %s, %g : !S, !S, !F
  tl.copy %f, %zs : !F, !XS
}
// -----
// No accumulator is used before the first wait.
// CHECK: tl.role consumer
// CHECK-NOT: tl.await
// CHECK: scf.for
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f {clear} : !S, !S, !F
  tl.copy %f, %ys : !F, !YS
}
