// RUN: %kernel %s | %until confirm-products --verify-diagnostics | FileCheck %s

// CHECK: tl.gemm %s, %s, %f by wgmma
tl.gemm %s, %s, %f : !S, !S, !F
// -----
// CHECK: tl.gemm %s, %s, %f by mma_sync
tl.annotate_layout %s : !S as #tl.layout<offset = [64:d1*1, 64:d0*1]>
// expected-remark @+1 {{not wgmma: each warpgroup's part of 's' is not made of whole swizzled panels}}
tl.gemm %s, %s, %f : !S, !S, !F
// -----
// CHECK: tl.gemm %h_staged, %s, %f :
tl.annotate_layout %s : !S as #tl.layout<offset = [65:d1*1, 64:d0*1]>
// expected-remark @+2 {{uses mma.sync}}
// expected-remark @+1 {{does not use tensor cores: 's' is not read in aligned runs of 16 bytes}}
tl.gemm %h, %s, %f : !H, !S, !F
