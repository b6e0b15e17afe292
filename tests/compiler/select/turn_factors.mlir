// RUN: %kernel %s | %until turn-factors | FileCheck %s

// Both factors are one tile, which cannot run along the depth of each.
// CHECK: tl.copy %a, %a_turned
// CHECK-NEXT: tl.gemm {{.*}}%a_turned{{.*}} by wgmma
%a = tl.alloc "a" : !tl.buffer<64x64xf8E4M3FN, shared>
tl.copy %xs, %a : !XS, !tl.buffer<64x64xf8E4M3FN, shared>
tl.gemm %a, %a, %f {clear} : !tl.buffer<64x64xf8E4M3FN, shared>, !tl.buffer<64x64xf8E4M3FN, shared>, !F
// -----
// wgmma reads 16 bits either way.
// CHECK-NOT: _turned
// CHECK: tl.gemm %s, %s, %f by wgmma
tl.copy %xs, %s : !XS, !S
tl.gemm %s, %s, %f {clear} : !S, !S, !F
