// RUN: %kernel %s | %until avoid-bank-conflicts | FileCheck %s

// Written by rows, and read by columns.
// CHECK: tl.alloc "s" {{.*}} reason = "against bank conflicts"
tl.copy %xs, %s : !XS, !S
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %value = tl.load %s[%j, %i] : !S
  tl.store %value, %zs[%i, %j] : !XS
}
// -----
// CHECK: tl.alloc "s" {{.*}} reason = "annotated"
tl.annotate_layout %s : !S as #tl.layout<offset = [64:d1*1, 64:d0*1]>
tl.copy %xs, %s : !XS, !S
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %value = tl.load %s[%j, %i] : !S
  tl.store %value, %zs[%i, %j] : !XS
}
