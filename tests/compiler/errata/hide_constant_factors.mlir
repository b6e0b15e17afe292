// DEFINE: %{check} = %until hide-constant-factors | FileCheck %s --check-prefix
// RUN: %kernel %s 'OPTIONS=wgmma = false' | %{check} WIDENED
// WIDENED: %[[ZERO:.*]] = thread.special block_row
// WIDENED-COUNT-6: arith.xori %{{.*}}, %[[ZERO]]
// WIDENED-NEXT: thread.mma_sync
// RUN: %kernel %s 'PROGRAM=target = "sm_89"' | %{check} NATIVE
// NATIVE-NOT: block_row
// NATIVE: thread.mma_sync
%bytes = tl.alloc "bytes" : !tl.buffer<64x64xf8E4M3FN, shared>
tl.gemm %bytes, %bytes, %f {clear, transpose_b} : !tl.buffer<64x64xf8E4M3FN, shared>, !tl.buffer<64x64xf8E4M3FN, shared>, !F
tl.copy %f, %ys : !F, !YS
