// DEFINE: %{check} = %until fold-exponents | FileCheck %s
// RUN: %kernel %s | %{check}
// RUN: %kernel %s 'OPTIONS=fused_math = false' | %{check} --check-prefix=OFF
// OFF-NOT: f_slope

// The scale moves past the maximum. Far rows take the plain form.
// CHECK: tl.gemm
// CHECK-NOT: arith.mulf
// CHECK: tl.partial_reduce
// CHECK: tl.store %{{.*}}, %f_far
// CHECK: scf.if
// CHECK: arith.subf
// CHECK: math.fma
// CHECK-NEXT: math.exp2
%half = arith.constant 0.5 : f32
scf.for %n = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %t, %f {clear} : !S, !S, !F
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %old = tl.load %f[%i, %j] : !F
    %new = arith.mulf %old, %half : f32
    tl.store %new, %f[%i, %j] : !F
  }
  tl.reduce max %f, %row axis 1 : !F, !R
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %score = tl.load %f[%i, %j] : !F
    %top = tl.load %row[%i] : !R
    %difference = arith.subf %score, %top : f32
    %weight = math.exp %difference : f32
    tl.store %weight, %g[%i, %j] : !F
  }
  tl.copy %g, %ys : !F, !YS
}
