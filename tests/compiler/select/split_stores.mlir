// RUN: %kernel %s | %until split-stores | FileCheck %s

// CHECK: tl.parallel
// CHECK: tl.store %{{.*}}, %[[RESULT:.*]][{{.*}} fragment>
// CHECK: tl.copy %[[RESULT]], {{.*}} global>
tl.gemm %s, %s, %f {clear} : !S, !S, !F
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %sum = tl.load %f[%i, %j] : !F
  %square = arith.mulf %sum, %sum : f32
  tl.store %square, %y[%i, %j] : !Y
}
// -----
// The accumulator is read again, so the results would need registers of their own.
// CHECK: tl.parallel
// CHECK: tl.store %{{.*}}, %y[
tl.gemm %s, %s, %f {clear} : !S, !S, !F
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %sum = tl.load %f[%i, %j] : !F
  %square = arith.mulf %sum, %sum : f32
  tl.store %square, %y[%i, %j] : !Y
}
tl.copy %f, %zs : !F, !XS
