// RUN: %kernel %s 'OPTIONS=vote = true' | %until defer-maxima | FileCheck %s

// CHECK: tl.partial_reduce max %f, %f_max_parts
// CHECK: tl.warp_any
// CHECK-NEXT: scf.if
// CHECK-NEXT: tl.partial_reduce max %f_max_parts, %f_max
%bar = tl.alloc "bar" : !R
tl.gemm %s, %t, %f {clear} : !S, !S, !F
tl.reduce max %f, %row axis 1 : !F, !R
tl.parallel [64] {
^bb0(%i: i64):
  %top = tl.load %row[%i] : !R
  %passes = arith.cmpf ogt, %top, %zero : f32
  scf.if %passes {
    tl.store %top, %bar[%i] : !R
  }
}
tl.copy %bar, %out : !R, !RS
// -----
// This maximum is needed either way.
// CHECK: tl.kernel
// CHECK-NOT: _parts
%bar = tl.alloc "bar" : !R
tl.gemm %s, %t, %f {clear} : !S, !S, !F
tl.reduce max %f, %row axis 1 : !F, !R
tl.parallel [64] {
^bb0(%i: i64):
  %top = tl.load %row[%i] : !R
  %passes = arith.cmpf ogt, %top, %zero : f32
  scf.if %passes {
    tl.store %top, %bar[%i] : !R
  }
}
tl.copy %row, %out : !R, !RS
