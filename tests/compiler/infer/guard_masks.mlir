// RUN: %kernel %s | %until guard-masks | FileCheck %s
// RUN: %kernel %s 'OPTIONS=guard_masks = false' | %until guard-masks | FileCheck %s --check-prefix=OFF
// RUN: %kernel %s 'OPTIONS=guard_masks = true' | %until guard-masks | FileCheck %s --check-prefix=ON
// OFF-NOT: scf.if
// ON-COUNT-4: scf.if

// The last column decides, and a tile that the mask does not cut has nothing to do.
// CHECK: arith.constant 63
// CHECK-NOT: ule
// CHECK: scf.if
// CHECK-NEXT: } else {
// CHECK-NEXT: tl.parallel
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %inside = arith.cmpi slt, %j, %N : i64
  %new = arith.select %inside, %old, %zero : f32
  tl.store %new, %f[%i, %j] : !F
}
// -----
// A bound of any size is first tested for being too small to wrap.
// CHECK: arith.cmpi ule
// CHECK: scf.if
// CHECK-NOT: arith.select
// CHECK: tl.store %{{.*}}, %g
// CHECK: } else {
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %inside = arith.cmpi slt, %j, %any : i64
  %new = arith.select %inside, %old, %zero : f32
  tl.store %new, %g[%i, %j] : !F
}
// -----
// Only one part of this condition is linear.
// CHECK: scf.if
// CHECK-NOT: arith.cmpi slt
// CHECK: arith.cmpf
// CHECK-NEXT: arith.select
// CHECK: } else {
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %inside = arith.cmpi slt, %j, %N : i64
  %positive = arith.cmpf ogt, %old, %zero : f32
  %both = arith.andi %inside, %positive : i1
  %new = arith.select %both, %old, %zero : f32
  tl.store %new, %f[%i, %j] : !F
}
// -----
// Neither a small loop nor a condition that is not linear is guarded.
// CHECK: tl.kernel
// CHECK-NOT: scf.if
tl.parallel [64] {
^bb0(%i: i64):
  %old = tl.load %row[%i] : !R
  %inside = arith.cmpi slt, %i, %N : i64
  %new = arith.select %inside, %old, %zero : f32
  tl.store %new, %row[%i] : !R
}
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %f[%i, %j] : !F
  %area = arith.muli %i, %j : i64
  %inside = arith.cmpi slt, %area, %N : i64
  %new = arith.select %inside, %old, %zero : f32
  tl.store %new, %f[%i, %j] : !F
}
