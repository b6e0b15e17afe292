// RUN: %kernel %s | %until stop-at-checks | FileCheck %s

// A producer can repeat this check. The load does no harm, and the store would.
// CHECK: tl.check %[[OK:.*]], "small"
// CHECK-NEXT: %[[END:.*]] = arith.select %[[OK]], %any,
// CHECK-NEXT: scf.for {{.*}} to %[[END]]
// CHECK-NEXT: tl.copy
// CHECK: scf.if %[[OK]]
// CHECK-NEXT: tl.copy
// CHECK-NOT: checks_
%ok = arith.cmpi slt, %any, %N : i64
tl.check %ok, "small"
scf.for %k = %c0 to %any step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
}
tl.copy %s, %zs : !S, !XS
// -----
// One iteration's failure reaches all threads through shared memory.
// CHECK: tl.kernel
// CHECK: tl.check
// CHECK: tl.atomic or relaxed %checks_failed
// CHECK: tl.load %checks_failed
// CHECK: tl.store {{.*}}, %checks_passed
// CHECK: %[[PASSED:.*]] = tl.load %checks_passed
// CHECK-NEXT: scf.if %[[PASSED]]
// CHECK-NEXT: tl.fill
tl.parallel [64] {
^bb0(%i: i64):
  %ok = arith.cmpi slt, %i, %any : i64
  tl.check %ok, "small"
}
tl.fill %zero, %ys : !YS
