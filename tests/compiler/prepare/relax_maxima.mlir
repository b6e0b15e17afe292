// RUN: %kernel %s | %until relax-maxima 2>&1 | FileCheck %s

// CHECK-NOT: remark
// CHECK: tl.reduce max %f, %peak_of_step
// CHECK: tl.fill {{.*}}, %peak_raised
// CHECK: tl.rare
// CHECK: arith.maximumf
%lowest = arith.constant -1.0e30 : f32
%peak = tl.alloc "peak" : !R
%old = tl.alloc "old" : !R
tl.fill %lowest, %peak : !R
tl.fill %zero, %g : !F
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %t, %f {clear} : !S, !S, !F
  tl.copy %peak, %old : !R, !R
  tl.reduce max %f, %peak axis 1 {accumulate} : !F, !R
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %top = tl.load %peak[%i] : !R
    %score = tl.load %f[%i, %j] : !F
    %gap = arith.subf %score, %top : f32
    %weight = math.exp %gap : f32
    tl.store %weight, %f[%i, %j] : !F
    %before = tl.load %old[%i] : !R
    %fall = arith.subf %before, %top : f32
    %factor = math.exp %fall : f32
    %sum = tl.load %g[%i, %j] : !F
    %scaled = arith.mulf %sum, %factor : f32
    tl.store %scaled, %g[%i, %j] : !F
  }
  tl.copy %f, %h : !F, !H
  tl.gemm %h, %t, %g : !H, !S, !F
}
// The logarithm of a sum, plus the maximum, does not depend on it.
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %top = tl.load %peak[%i] : !R
  %sum = tl.load %g[%i, %j] : !F
  %log = math.log %sum : f32
  %whole = arith.addf %log, %top : f32
  tl.store %whole, %g[%i, %j] : !F
}
tl.copy %g, %ys : !F, !YS
