// DEFINE: %{check} = %until plan-grid 2>&1 | FileCheck %s --check-prefix
// Persistence 0 is off, 1 round-robin and 2 a queue.
// RUN: %gemm N=256 | %{check} BANDS
// BANDS: tl.kernel {{.*}} group %c16{{.*}} attributes {persistence = 2
// RUN: %gemm 'OPTIONS=persistence = 0 : i32' | %{check} OFF
// OFF: persistence = 0

// RUN: %gemm | %{check} PAIRS
// RUN: %gemm N=256 'OPTIONS=cluster = 2' | %{check} PAIRS
// PAIRS: cluster = 2
// PAIRS: tl.alloc "a" {{.*}}, channel>
// PAIRS: tl.alloc "b" {{.*}} multicast
// RUN: %gemm 'OPTIONS=cluster = 1' | %{check} ALONE
// ALONE-NOT: multicast

// RUN: %attention END=%m 'OPTIONS=cluster = 2' | %{check} APART
// APART: remark: {{.*}} no TMA load is the same for neighbouring points of the first axis
// APART: cluster = 1
// RUN: %kernel %s 'OPTIONS=cluster = 2' | %{check} INOUT
// INOUT: remark: {{.*}} the kernel both reads and writes 'y'
tl.copy %ys, %f : !YS, !F
tl.copy %f, %ys : !F, !YS
