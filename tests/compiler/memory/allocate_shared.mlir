// DEFINE: %{check} = %until allocate-shared 2>&1 | FileCheck %s --check-prefix
// RUN: %gemm N=256 | %{check} SPENT
// SPENT: tl.alloc "a" {{.*}} slots = 4
// SPENT: tl.staged_store %c through %c_staging
// One warpgroup leaves half of the memory to a second block, unless its registers leave that block none.
// RUN: %gemm M=64 N=192 | %{check} HALF
// HALF: tl.alloc "a" {{.*}} slots = 3
// RUN: %gemm M=128 N=192 'OPTIONS=threads = 128' | %{check} ALONE
// ALONE: tl.alloc "a" {{.*}} slots = 5
// RUN: %gemm STAGES=2 | %{check} GIVEN
// GIVEN: tl.alloc "a" {{.*}} slots = 2
// RUN: %gemm STAGES=7 | %{check} FULL
// FULL: remark: this store does not use TMA: no shared memory is left to stage it
// FULL-NOT: tl.staged_store

// Tiles share bytes unless they are live together, which a loop can cause.
// RUN: %kernel %s | %until allocate-shared | FileCheck %s
// CHECK: tl.alloc "s" {{.*}} offset = 0
// CHECK: tl.alloc "t" {{.*}} offset = 0
tl.copy %s, %h : !S, !H
tl.copy %h, %t : !H, !S
// -----
// CHECK: tl.alloc "s" {{.*}} offset = 0
// CHECK: tl.alloc "t" {{.*}} offset = 8192
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %s, %h : !S, !H
  tl.copy %h, %t : !H, !S
}
// -----
// Rings that do not fit side by side share bytes, and both roles meet before the second is filled.
// CHECK: tl.alloc "s" {{.*}} offset = 0
// CHECK: tl.alloc "t" {{.*}} offset = 0
// CHECK: tl.role producer
// CHECK: tl.channel_commit %s
// CHECK: tl.handover
// CHECK: tl.channel_acquire %t
// CHECK: tl.role consumer
// CHECK: tl.channel_release %s
// CHECK: tl.handover
// CHECK: tl.channel_wait %t
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
  tl.gemm %s, %s, %f : !S, !S, !F
} {tl.pipeline = #tl.pipeline<num_stages = 15>}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %xs, %t : !XS, !S
  tl.gemm %t, %t, %f : !S, !S, !F
} {tl.pipeline = #tl.pipeline<num_stages = 15>}
