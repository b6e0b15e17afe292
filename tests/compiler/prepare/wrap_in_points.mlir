// RUN: %kernel %s | %until wrap-in-points | FileCheck %s

// CHECK: tl.alloc "inner"
// CHECK-NEXT: tl.points
// CHECK: tl.parallel
// CHECK: tl.alloc "own"
scf.for %k = %c0 to %N step %c1 : i64 {
  %inner = tl.alloc "inner" : !R
  tl.parallel [64] {
  ^bb0(%i: i64):
    %own = tl.alloc "own" : !V
    scf.for %turn = %c0 to %N step %c1 : i64 {
      tl.store %zero, %own[] : !V
    }
    tl.store %zero, %inner[%i] : !R
  }
}
// -----
// A kernel that does nothing has its points too.
// CHECK: tl.kernel
// CHECK: tl.points
