// DEFINE: %{check} = not %until check-budget 2>&1 | FileCheck %s --check-prefix
// Each piece of advice is enough by itself.
// RUN: %gemm N=256 'OPTIONS=blocks_per_sm = 2' | %{check} REGISTERS
// REGISTERS: error: this needs {{[0-9]+}} registers a thread (c: 128), and 256 threads at 2 blocks a multiprocessor
// REGISTERS-SAME: lower blocks_per_sm to 1
// RUN: %gemm N=256 'OPTIONS=blocks_per_sm = 1' | %until check-budget
// RUN: %gemm STAGES=9 | %{check} STAGES
// STAGES: error: shared memory needs 288.{{[0-9]}} KiB, sm_90a has 227 (a: 9 x 16 KiB, b: 9 x 16 KiB);
// STAGES-SAME: lower num_stages to 7, or use smaller tiles
// RUN: %gemm STAGES=7 | %until check-budget
// RUN: %gemm M=64 STAGES=5 'OPTIONS=blocks_per_sm = 2' | %{check} BLOCKS
// BLOCKS: has 113 for each block {{.*}}; lower num_stages to 4, lower blocks_per_sm to 1, or use smaller tiles
// RUN: %gemm K=512 STAGES=2 | %{check} TILES
// TILES: (a: 2 x 128 KiB, b: 2 x 128 KiB); use smaller tiles

// Fragments count only while they are live together.
// RUN: %kernel %s 'OPTIONS=threads = 32' | %until check-budget --verify-diagnostics
tl.fill %zero, %f : !F
tl.copy %f, %ys : !F, !YS
tl.fill %zero, %g : !F
tl.copy %g, %ys : !F, !YS
// -----
tl.fill %zero, %f : !F
// expected-error @+1 {{this needs 256 registers a thread (f: 128, g: 128), and 32 threads have 255 each}}
tl.fill %zero, %g : !F
tl.copy %f, %ys : !F, !YS
tl.copy %g, %ys : !F, !YS
