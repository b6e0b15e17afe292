// DEFINE: %{check} = %until choose-copy-units 2>&1 | FileCheck %s --check-prefix
// RUN: %gemm | %{check} BULK
// BULK: tl.copy %{{.*}}, %a by tma
// BULK: tl.copy %c, %{{.*}} by tma
// RUN: %gemm 'OPTIONS=tma = false' | %{check} OFF
// OFF: remark: this load does not use TMA: it is turned off
// OFF-NOT: by tma
// OFF: tl.copy %{{.*}}, %a by cp_async
// OFF-NOT: by tma
// RUN: %gemm 'TENSOR=alignment = 4' | %{check} WORDS
// WORDS: remark: {{.*}} the rows of 'A' are not multiples of 16 bytes
// WORDS: tl.copy %{{.*}}, %a by cp_async {boxes = #tl.boxes<[1, 2] inner 1 split -1>}
// RUN: %gemm 'TENSOR=contiguous_dim = -1' | %{check} STRIDED
// STRIDED: remark: {{.*}} the tile's lines are not contiguous in 'A'
// STRIDED: tl.copy %{{.*}}, %a :

// RUN: %kernel %s PROGRAM=wide | %{check} WIDE
// WIDE: remark: this store does not use TMA: a size needs more than 28 bits
// RUN: %kernel %s | %until choose-copy-units --verify-diagnostics | FileCheck %s
// CHECK: tl.copy %s, %{{.*}} by tma
tl.copy %s, %zs : !S, !XS
// expected-remark @+1 {{the copy converts its elements}}
tl.copy %s, %ys : !S, !YS
// -----
// Nothing waits for a TMA store, so one whose tensor the kernel reads is left to the threads.
// CHECK: tl.copy %s, %{{[0-9]+}} :
tl.copy %s, %zs : !S, !XS
tl.copy %zs, %h : !XS, !H
// -----
// Stores that lie apart both use it, and one that overlaps another does not.
// CHECK: tl.copy %s, %{{.*}} by tma
// CHECK: tl.copy %t, %{{[0-9]+}} :
// CHECK: tl.copy %t, %{{[0-9]+}} :
%c64 = arith.constant 64 : i64
%next = arith.addi %m, %c64 : i64
%near = arith.addi %next, %c1 : i64
%second = tl.slice %z[%next, %c0] [64, 64] : !X to !XS
%third = tl.slice %z[%near, %c0] [64, 64] : !X to !XS
tl.copy %s, %zs : !S, !XS
tl.copy %t, %second : !S, !XS
tl.copy %t, %third : !S, !XS
// -----
%box = tl.slice %z[%any, %c0] [64, 64] : !X to !XS
// expected-remark @+1 {{the slice of 'z' may start at a negative index}}
tl.copy %s, %box : !S, !XS
// -----
%box = tl.slice %z[%c0, %m] [64, 64] : !X to !XS
// expected-remark @+1 {{the slice of 'z' may not start on a multiple of 16 bytes}}
tl.copy %s, %box : !S, !XS
// -----
tl.annotate_layout %s : !S as #tl.layout<offset = [8:d1*1, 8:d0*1, 8:d1*8, 8:d0*8]>
// expected-remark @+1 {{'s' is not laid out in panels}}
tl.copy %s, %zs : !S, !XS
