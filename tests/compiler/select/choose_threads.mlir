// A warpgroup for each 64 rows, and more where the registers run out.
// RUN: %gemm M=64 | %until choose-threads | FileCheck %s -DTHREADS=128
// RUN: %gemm M=128 | %until choose-threads | FileCheck %s -DTHREADS=256
// RUN: %gemm M=192 | %until choose-threads | FileCheck %s -DTHREADS=384
// RUN: %gemm M=64 N=512 | %until choose-threads | FileCheck %s -DTHREADS=256
// RUN: %gemm M=64 N=320 | %until choose-threads | FileCheck %s -DTHREADS=256
// RUN: %gemm 'OPTIONS=threads = 96' | %until choose-threads | FileCheck %s -DTHREADS=96
// RUN: %kernel %s | %until choose-threads | FileCheck %s -DTHREADS=64
// CHECK: threads = [[THREADS]] :

// RUN: %kernel %s 'OPTIONS=threads = 128' | not %until choose-threads 2>&1 | FileCheck %s --check-prefix=LAYOUT
// LAYOUT: error: the layout of 'row' is for 64 threads, but the kernel has 128
// RUN: %gemm 'OPTIONS=blocks_per_sm = 9' | not %until choose-threads 2>&1 | FileCheck %s --check-prefix=CROWDED
// CROWDED: error: 9 blocks of 256 threads exceed the 2048 threads of a multiprocessor

tl.annotate_layout %row : !R as #tl.layout<lane = [32:d0*1], warp = [2:d0*32]>
tl.fill %zero, %row : !R
