// RUN: %kernel %s | %until fuse-products | FileCheck %s
// RUN: %kernel %s 'OPTIONS=fused_math = false' | %until fuse-products | FileCheck %s --check-prefix=OFF
// OFF-NOT: math.fma

// CHECK: tl.kernel
// CHECK-NOT: arith.mulf
// CHECK: arith.negf
// CHECK: math.fma
%a = tl.load %y[%c0, %c0] : !Y
%b = tl.load %y[%c1, %c0] : !Y
%product = arith.mulf %a, %b : f32
%difference = arith.subf %a, %product : f32
tl.store %difference, %y[%m, %c0] : !Y
// -----
// The same product is stored, so it is rounded everywhere.
// CHECK: tl.kernel
// CHECK-NOT: math.fma
%scale = arith.constant 3.0 : f32
tl.copy %ys, %f : !YS, !F
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %new = arith.mulf %old, %scale : f32
  tl.store %new, %g[%i, %j] : !F
}
tl.reduce max %g, %row axis 1 : !F, !R
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %ys[%i, %j] : !YS
  %top = tl.load %row[%i] : !R
  %new = arith.mulf %scale, %old : f32
  %below = arith.subf %new, %top : f32
  tl.store %below, %ys[%i, %j] : !YS
}
