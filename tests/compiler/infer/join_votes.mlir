// RUN: %kernel %s 'OPTIONS=vote = true' | %until join-votes | FileCheck %s

// CHECK-LABEL: tl.program
// CHECK: tl.store {{.*}}, %factor_ahead
// CHECK: %[[AHEAD:.*]] = tl.warp_any %f_needed_ahead
// CHECK-NEXT: %[[FIRST:.*]] = tl.warp_any
// CHECK-NEXT: %[[EITHER:.*]] = arith.ori %[[FIRST]], %[[AHEAD]]
// CHECK-NEXT: scf.if %[[EITHER]]
// CHECK-NEXT: scf.if %[[FIRST]]
// CHECK: tl.warp_any %f_needed :
// CHECK: } else {
// CHECK: tl.store {{.*}}, %factor[
%factor = tl.alloc "factor" : !R
tl.gemm %s, %t, %f {clear} : !S, !S, !F
tl.copy %out, %row : !RS, !R
tl.parallel [64] {
^bb0(%i: i64):
  %top = tl.load %row[%i] : !R
  %passes = arith.cmpf ogt, %top, %zero : f32
  scf.if %passes {
    tl.store %zero, %row[%i] : !R
  } {tl.rare}
}
tl.parallel [64] {
^bb0(%i: i64):
  %top = tl.load %row[%i] : !R
  %power = math.exp %top : f32
  tl.store %power, %factor[%i] : !R
}
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %by = tl.load %factor[%i] : !R
  %new = arith.mulf %old, %by : f32
  tl.store %new, %f[%i, %j] : !F
}
tl.copy %f, %ys : !F, !YS
// -----
// A store to a tensor cannot be made ahead.
// CHECK-LABEL: tl.program
// CHECK-NOT: _ahead
tl.gemm %s, %t, %f {clear} : !S, !S, !F
tl.copy %out, %row : !RS, !R
tl.parallel [64] {
^bb0(%i: i64):
  %top = tl.load %row[%i] : !R
  %passes = arith.cmpf ogt, %top, %zero : f32
  scf.if %passes {
    tl.store %zero, %row[%i] : !R
  } {tl.rare}
}
tl.copy %row, %out : !R, !RS
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %by = tl.load %row[%i] : !R
  %new = arith.mulf %old, %by : f32
  tl.store %new, %f[%i, %j] : !F
}
tl.copy %f, %ys : !F, !YS
