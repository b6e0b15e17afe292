// RUN: %kernel %s | %until fuse-terms | FileCheck %s
// RUN: %kernel %s 'OPTIONS=fused_math = false' | %until fuse-terms | FileCheck %s --check-prefix=OFF
// OFF-NOT: _factors

// CHECK-NOT: arith.mulf
// CHECK: tl.partial_reduce sum %f times %f_factors
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %ys[%i, %j] : !YS
  %new = arith.mulf %old, %old : f32
  tl.store %new, %f[%i, %j] : !F
}
tl.reduce sum %f, %row axis 1 : !F, !R
tl.copy %row, %out : !R, !RS
