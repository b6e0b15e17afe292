// RUN: %kernel %s | %until normalize | FileCheck %s
// RUN: %kernel 'PROGRAM=target = "sm_1"' | not %until normalize 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: error: unknown architecture sm_1

// CHECK: target = "sm_90a"
// CHECK: tl.alloc "s" {layout = #tl.layout<offset = [64:d0*1, 64:d1*1]>, reason = "annotated"}
// CHECK-NOT: tl.annotate_layout
tl.annotate_layout %s : !S as #tl.layout<offset = [64:d0*1, 64:d1*1]>

// CHECK: tl.slice %x[{{.*}}] [0, 64]
// CHECK: tl.load %x[%{{.*}}, %any]
%line = tl.slice %xs[%c1, %c0] [0, 64] : !XS to !tl.buffer<64xf16, global>
%element = tl.load %line[%any] : !tl.buffer<64xf16, global>
tl.store %element, %z[%c0, %c0] : !X

// CHECK-NOT: tl.fill
// CHECK: tl.gemm %s, %t, %f {clear}
tl.fill %zero, %f : !F
tl.gemm %s, %t, %f : !S, !S, !F

// Neither -0 nor a zero that something else reads is the product's to write.
// CHECK: tl.fill
// CHECK-NEXT: tl.gemm %s, %t, %f :
// CHECK-NEXT: tl.fill
// CHECK-NEXT: tl.copy
// CHECK-NEXT: tl.gemm %s, %t, %f :
%negative = arith.constant -0.0 : f32
tl.fill %negative, %f : !F
tl.gemm %s, %t, %f : !S, !S, !F
tl.fill %zero, %f : !F
tl.copy %f, %g : !F, !F
tl.gemm %s, %t, %f : !S, !S, !F

// Only a loop whose bounds could wrap counts from 0.
// CHECK-NEXT: scf.for %{{.*}} = %c1_i64 to %N
// CHECK: %[[COUNT:.*]] = arith.select
// CHECK-NEXT: scf.for %{{.*}} = %c0{{.*}} to %[[COUNT]]
scf.for %k = %c1 to %N step %c1 : i64 {
  tl.store %zero, %var[] : !V
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
scf.for %k = %c1 to %any step %c1 : i64 {
  tl.store %zero, %var[] : !V
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
