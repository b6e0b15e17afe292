// RUN: %kernel %s | %until drop-bounds-checks | FileCheck %s

// CHECK: tl.parallel
// CHECK-NOT: scf.if
// CHECK: tl.store %{{.*}}, %y[
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %inside = arith.cmpi slt, %i, %N : i64
  scf.if %inside {
    tl.store %zero, %y[%i, %j] : !Y
  }
}
// -----
// This bound is not the tensor's.
// CHECK: tl.parallel
// CHECK: scf.if
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %inside = arith.cmpi slt, %i, %any : i64
  scf.if %inside {
    tl.store %zero, %y[%i, %j] : !Y
  }
}
// -----
// Nothing drops a store to a tile.
// CHECK: tl.parallel
// CHECK: scf.if
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %inside = arith.cmpi slt, %i, %N : i64
  scf.if %inside {
    tl.store %zero, %y[%i, %j] : !Y
    tl.store %zero, %f[%i, %j] : !F
  }
}
