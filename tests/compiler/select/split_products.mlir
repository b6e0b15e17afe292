// RUN: %gemm POINTS=2 'OPTIONS=workspace_splits = 1' | %until split-products | FileCheck %s -DPARTS=8
// RUN: %gemm 'OPTIONS=split_k = 3' | %until split-products | FileCheck %s -DPARTS=3
// CHECK: cluster = [[PARTS]] {{.*}} split_k = [[PARTS]]
// CHECK: tl.cluster_rank
// CHECK: scf.for
// CHECK: tl.store %{{.*}}, %c_parts
// CHECK: tl.cluster_barrier
// CHECK: tl.peer %c_parts rank 1
// CHECK: tl.store %{{.*}}, %c_rows
// CHECK: tl.load %c_rows

// RUN: %gemm POINTS=2 | %until split-products | FileCheck %s --check-prefix=LAUNCHES
// LAUNCHES: %[[SUMS:.*]] = tl.tensor workspace {{.*}} {scratch}
// LAUNCHES: tl.kernel
// LAUNCHES: tl.kernel {{.*}} derived
// LAUNCHES: tl.gemm
// LAUNCHES: tl.slice %[[SUMS]]
// LAUNCHES: tl.kernel {{.*}} derived
// LAUNCHES-NOT: tl.gemm
// LAUNCHES: tl.load %[[SUMS]]

// RUN: %gemm | %until split-products | FileCheck %s --check-prefix=WHOLE
// RUN: %gemm POINTS=2 'OPTIONS=split_k = 1' | %until split-products | FileCheck %s --check-prefix=WHOLE
// WHOLE: split_k = 1
// WHOLE-NOT: tl.cluster

// DEFINE: %{why} = %until split-products 2>&1 | FileCheck %s --check-prefix
// RUN: %gemm 'OPTIONS=split_k = 2, cluster = 2' | %{why} CLUSTER
// CLUSTER: remark: the product is not split: the kernel asks for persistence or a cluster
// RUN: %gemm M=256 N=256 'OPTIONS=split_k = 2' | %{why} LARGE
// LARGE: remark: {{.*}} that would take 264.1 KiB of shared memory, of 227
// RUN: %attention 'OPTIONS=split_k = 2' | %{why} STATE
// STATE: remark: {{.*}} 'sum' passes between iterations and is no plain accumulator

// RUN: %kernel %s 'OPTIONS=split_k = 2' | %{why} BODY
// BODY: remark: {{.*}} the kernel has no outermost pipelined loop of products
tl.gemm %s, %s, %f : !S, !S, !F
// -----
// BODY: remark: {{.*}} something is stored or printed before the loop ends
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
  tl.print ["step"]
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
