// Loads move down to their readers, and one before the loop joins the producer.
// RUN: %attention | %until open-channels | FileCheck %s
// CHECK: tl.alloc "q" {{.*}}, channel>
// CHECK: scf.for
// CHECK: tl.copy %{{.*}}, %k
// CHECK-NEXT: tl.gemm %q, %k
// CHECK-NEXT: tl.channel_release %k
// CHECK: tl.copy %{{.*}}, %v
// CHECK-NEXT: tl.gemm %p, %v
// CHECK-NEXT: tl.channel_release %v
// CHECK: tl.channel_release %q

// RUN: %gemm STAGES=5 | %until open-channels | FileCheck %s --check-prefix=SLOTS
// SLOTS: tl.alloc "a" {{.*}} slots = 5
// RUN: %gemm 'OPTIONS=warp_specialize = false' | %until open-channels 2>&1 | FileCheck %s --check-prefix=OFF
// OFF-NOT: {{remark|channel}}
// RUN: %gemm 'OPTIONS=threads = 1024' | %until open-channels 2>&1 | FileCheck %s --check-prefix=FULL
// FULL: remark: no producer warp runs this load: 1024 threads leave no room for a producer

// RUN: %kernel %s | %until open-channels --verify-diagnostics
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-remark @+1 {{it depends on 'z', which this kernel writes}}
  tl.copy %zs, %s : !XS, !S
  tl.copy %s, %zs : !S, !XS
  // expected-remark @+1 {{'t' is read outside the iteration or branch that loads it}}
  tl.copy %xs, %t : !XS, !S
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
tl.copy %t, %f : !S, !F
// -----
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-remark @+1 {{'s' is written by more than whole copies from tensors}}
  tl.copy %xs, %s : !XS, !S
  tl.copy %f, %s : !F, !S
  %first = tl.load %row[%c0] : !R
  tl.store %first, %var[] : !V
  %flag = tl.load %var[] : !V
  %wanted = arith.cmpf ogt, %flag, %zero : f32
  scf.if %wanted {
    // expected-remark @+1 {{it depends on 'row', which only the consumers have}}
    tl.copy %xs, %t : !XS, !S
  }
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
// -----
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-error @+1 {{only a copy from a tensor to a shared tile can have stage -1}}
  tl.copy %xs, %h : !XS, !H
} {tl.pipeline = #tl.pipeline<order = [-1], stage = [-1]>}
// -----
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-error @+1 {{this load cannot have stage -1: a schedule gives a load of 's' to the consumers}}
  tl.copy %xs, %s : !XS, !S
  tl.copy %xs, %s : !XS, !S
} {tl.pipeline = #tl.pipeline<order = [-1, 0], stage = [-1, 0]>}
