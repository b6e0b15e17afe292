// RUN: %kernel %s | %until bound-loops | FileCheck %s

// CHECK-LABEL: tl.program
// CHECK: %[[END:.*]] = arith.minsi %N,
// CHECK: scf.for {{.*}} to %[[END]]
// CHECK-NOT: scf.if
// CHECK: tl.gemm
scf.for %k = %c0 to %N step %c1 : i64 {
  %wanted = arith.cmpi sle, %k, %m : i64
  scf.if %wanted {
    tl.gemm %s, %s, %f : !S, !S, !F
  }
}
// -----
// What is not linear stays a branch.
// CHECK-LABEL: tl.program
// CHECK: %[[START:.*]] = arith.maxsi
// CHECK: scf.for {{.*}} = %[[START]] to %N
// CHECK: %[[OTHER:.*]] = arith.cmpi ne
// CHECK: scf.if %[[OTHER]]
scf.for %k = %c0 to %N step %c1 : i64 {
  %late = arith.cmpi sgt, %k, %m : i64
  %other = arith.cmpi ne, %k, %any : i64
  %wanted = arith.andi %late, %other : i1
  scf.if %wanted {
    tl.gemm %s, %s, %f : !S, !S, !F
  }
}
// -----
// This sum may wrap.
// CHECK-LABEL: tl.program
// CHECK: scf.for {{.*}} to %N
// CHECK: scf.if
scf.for %k = %c0 to %N step %c1 : i64 {
  %sum = arith.addi %k, %any : i64
  %wanted = arith.cmpi slt, %sum, %m : i64
  scf.if %wanted {
    tl.gemm %s, %s, %f : !S, !S, !F
  }
}
