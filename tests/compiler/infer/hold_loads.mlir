// RUN: %kernel %s | %until hold-loads | FileCheck %s

// CHECK: tl.store %{{.*}}, %x_held[
// CHECK: scf.for
// CHECK: tl.load %x_held[
scf.for %n = %c0 to %any step %c1 : i64 {
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %weight = tl.load %x[%c0, %j] : !X
    tl.store %weight, %h[%i, %j] : !H
  }
  tl.copy %h, %zs : !H, !XS
}
// -----
// The kernel writes this tensor.
// CHECK-NOT: _held
// CHECK: scf.for
// CHECK: tl.load %z[
scf.for %n = %c0 to %any step %c1 : i64 {
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %weight = tl.load %z[%c0, %j] : !X
    tl.store %weight, %h[%i, %j] : !H
  }
  tl.copy %h, %zs : !H, !XS
}
