// RUN: %kernel %s | %until fold-control | FileCheck %s

// The second loop's store goes with it, so the variable is constant and decides the branch.
// CHECK: tl.copy %{{.*}}, %s
// CHECK-NOT: {{scf\.|tl\.fill}}
// CHECK: tl.copy %s, %t
%last = tl.alloc "last" : !tl.buffer<i64, variable>
scf.for %k = %c0 to %c1 step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
  tl.store %k, %last[] : !tl.buffer<i64, variable>
}
scf.for %k = %c1 to %c1 step %c1 : i64 {
  tl.store %any, %last[] : !tl.buffer<i64, variable>
}
%held = tl.load %last[] : !tl.buffer<i64, variable>
%moved = arith.cmpi ne, %held, %c0 : i64
scf.if %moved {
  tl.fill %zero, %f : !F
} else {
  tl.copy %s, %t : !S, !S
}

// CHECK-NEXT: scf.for
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %g : !F
}
