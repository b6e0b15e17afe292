// RUN: %gemm | %until lower | FileCheck %s --check-prefix=HOPPER --implicit-check-not=tl.kernel
// HOPPER: thread.kernel
// HOPPER: thread.mbarrier_init
// HOPPER: thread.mbarrier_wait
// HOPPER: thread.wgmma
// HOPPER: thread.stmatrix
// HOPPER: thread.tma_store
// HOPPER: thread.mbarrier_expect
// HOPPER: thread.tma_load

// RUN: %gemm 'OPTIONS=wgmma = false, tma = false, warp_specialize = false' | %until lower \
// RUN:   | FileCheck %s --check-prefix=PLAIN '--implicit-check-not=thread.{{mbarrier|tma|wgmma}}'
// PLAIN: thread.cp_async
// PLAIN: thread.ldmatrix
// PLAIN: thread.mma_sync
// PLAIN: thread.store_global

// RUN: %gemm 'OPTIONS=persistence = 2 : i32' | %until lower | FileCheck %s --check-prefix=QUEUE
// QUEUE: scf.while
// QUEUE: thread.take_ticket

// RUN: %kernel %s | %until lower | FileCheck %s
// CHECK: thread.load_global {{.*}} -> (i32, i32, i32, i32)
tl.copy %xs, %h : !XS, !H
// -----
// A slice that may start anywhere is read element by element.
// CHECK: thread.kernel
// CHECK-NOT: thread.load_global {{.*}} -> (i32
// CHECK: thread.load_global {{.*}} f16{{$}}
%box = tl.slice %x[%c0, %any] [64, 64] : !X to !XS
tl.copy %box, %h : !XS, !H
