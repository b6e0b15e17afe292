// RUN: %kernel %s | %until choose-copy-units | FileCheck %s

// CHECK: %[[ROWS:.*]] = tl.gather %x{{.*}}run = 8
// CHECK: tl.element{{.*}} if
// CHECK: tl.copy %[[ROWS]], %s by cp_async
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %square = arith.muli %i, %i : i64
  %element = tl.load %x[%square, %j] : !X
  %wanted = arith.cmpi slt, %i, %any : i64
  %nothing = arith.constant 0.0 : f16
  %chosen = arith.select %wanted, %element, %nothing : f16
  tl.store %chosen, %s[%i, %j] : !S
}

// The kernel writes z.
// CHECK-NOT: tl.gather
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %element = tl.load %z[%i, %j] : !X
  tl.store %element, %t[%i, %j] : !S
}
tl.gemm %s, %t, %f : !S, !S, !F
tl.copy %f, %zs : !F, !XS
