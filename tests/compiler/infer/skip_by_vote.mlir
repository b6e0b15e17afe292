// RUN: %attention | %until skip-by-vote | FileCheck %s --check-prefix=SCALE
// SCALE: arith.cmpf une
// SCALE: %[[ANY:.*]] = tl.warp_any %o_needed
// SCALE-NEXT: scf.if %[[ANY]]
// SCALE-NEXT: tl.parallel [128, 64]

// Outside a loop, only on request.
// RUN: %attention 'OPTIONS=vote = false' | %until skip-by-vote | FileCheck %s --check-prefix=NONE
// RUN: %kernel %s | %until skip-by-vote | FileCheck %s --check-prefix=NONE
// NONE-NOT: tl.warp_any
// RUN: %kernel %s 'OPTIONS=vote = true' | %until skip-by-vote | FileCheck %s
// CHECK: tl.warp_any
// CHECK-NOT: tl.warp_any
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %flag = tl.load %row[%i] : !R
  %wanted = arith.cmpf ogt, %flag, %zero : f32
  scf.if %wanted {
    tl.store %flag, %f[%i, %j] : !F
  }
}
// This one does something in every row.
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %flag = tl.load %row[%i] : !R
  %wanted = arith.cmpf ogt, %flag, %zero : f32
  scf.if %wanted {
    tl.store %flag, %g[%i, %j] : !F
  }
  tl.store %flag, %f[%i, %j] : !F
}
