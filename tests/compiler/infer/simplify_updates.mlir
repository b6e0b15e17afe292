// RUN: %kernel %s | %until simplify-updates | FileCheck %s

// A scale joins the next loop, whose branch becomes a choice.
// CHECK: tl.gemm
// CHECK: tl.parallel
// CHECK: arith.mulf
// CHECK-NOT: {{tl.parallel|tl.store|scf.if}}
// CHECK: arith.select
// CHECK-NEXT: tl.store
tl.gemm %s, %t, %f {clear} : !S, !S, !F
%half = arith.constant 0.5 : f32
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %new = arith.mulf %old, %half : f32
  tl.store %new, %f[%i, %j] : !F
}
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %outside = arith.cmpi sge, %j, %N : i64
  scf.if %outside {
    tl.store %zero, %f[%i, %j] : !F
  }
}
// -----
// The next loop reads other elements than its own.
// CHECK: tl.gemm
// CHECK: arith.mulf
// CHECK-NEXT: tl.store
// CHECK: tl.parallel
tl.gemm %s, %t, %f {clear} : !S, !S, !F
%half = arith.constant 0.5 : f32
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %new = arith.mulf %old, %half : f32
  tl.store %new, %f[%i, %j] : !F
}
tl.parallel [64] {
^bb0(%i: i64):
  %first = tl.load %f[%i, %c0] : !F
  tl.store %first, %f[%i, %c1] : !F
}
