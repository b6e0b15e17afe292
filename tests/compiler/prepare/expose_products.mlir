// RUN: %kernel %s | %until expose-products | FileCheck %s
// RUN: %kernel %s 'OPTIONS=overlap = false' | %until expose-products | FileCheck %s --check-prefix=OFF
// OFF-NOT: tl.repeat_if

// CHECK-LABEL: tl.program
// CHECK: tl.store %{{.*}}, %g_steps
// CHECK: scf.for
// CHECK: tl.store %{{.*}}, %g_steps
// CHECK: scf.for
// CHECK: tl.repeat_if
// CHECK-NOT: scf.if
// CHECK: tl.gemm %h
// CHECK-NEXT: num_stages = 3
scf.for %k = %c0 to %N step %c1 : i64 {
  %wanted = arith.cmpi ne, %k, %m : i64
  scf.if %wanted {
    tl.gemm %s, %s, %f : !S, !S, !F
    tl.copy %f, %h : !F, !H
    tl.gemm %h, %s, %g : !H, !S, !F
  }
} {tl.pipeline = #tl.pipeline<num_stages = 3>}
// -----
// The kernel writes y, so this condition may change.
// CHECK-LABEL: tl.program
// CHECK-NOT: tl.repeat_if
// CHECK: scf.if
scf.for %k = %c0 to %N step %c1 : i64 {
  %flag = tl.load %y[%k, %c0] : !Y
  %wanted = arith.cmpf ogt, %flag, %zero : f32
  scf.if %wanted {
    tl.gemm %s, %s, %f : !S, !S, !F
    tl.copy %f, %h : !F, !H
    tl.gemm %h, %s, %g : !H, !S, !F
    tl.copy %g, %ys : !F, !YS
  }
} {tl.pipeline = #tl.pipeline<num_stages = 3>}
// -----
// CHECK-LABEL: tl.program
// CHECK: tl.gemm %h
// CHECK-NEXT: num_stages = 3
// CHECK-NEXT: num_stages = 3
scf.for %k = %c0 to %N step %c1 : i64 {
  scf.for %inner = %c0 to %k step %c1 : i64 {
    tl.gemm %s, %s, %f : !S, !S, !F
    tl.copy %f, %h : !F, !H
    tl.gemm %h, %s, %g : !H, !S, !F
  }
} {tl.pipeline = #tl.pipeline<num_stages = 3>}
