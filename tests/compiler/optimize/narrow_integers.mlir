// RUN: %kernel %s | %until narrow-integers | FileCheck %s
// RUN: %kernel %s PROGRAM=wide | %until narrow-integers | FileCheck %s --check-prefix=WIDE
// RUN: %kernel %s 'OPTIONS=narrow_indices = false' | %until narrow-integers | FileCheck %s --check-prefix=WIDE
// WIDE: scf.for {{.*}} : i64
// WIDE: arith.addi {{.*}} : i64

// CHECK: scf.for {{.*}} : i32
scf.for %k = %c0 to %N step %c1 : i64 {
  // CHECK: arith.addi {{.*}} overflow<nsw> : i32
  %sum = arith.addi %k, %N : i64
  // CHECK: arith.muli {{.*}} : i64
  %square = arith.muli %k, %k : i64
  // CHECK: arith.divui {{.*}} : i32
  %natural = arith.floordivsi %N, %sum : i64
  // A divisor that the launch fixes comes with its reciprocal.
  // CHECK-NOT: arith.divui
  // CHECK: arith.shrui
  %fixed = arith.floordivsi %sum, %N : i64
  // CHECK: arith.floordivsi {{.*}} : i32
  %difference = arith.subi %k, %N : i64
  %signed = arith.floordivsi %difference, %N : i64
  // CHECK: arith.floordivsi {{.*}} : i64
  %unknown = arith.floordivsi %any, %N : i64
  tl.print ["", "", "", "", "", ""], %square, %natural, %fixed, %signed, %unknown : i64, i64, i64, i64, i64
}
