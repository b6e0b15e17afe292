// RUN: %gemm N=256 'OPTIONS=blocks_per_sm = 2' | not %until check-registers 2>&1 | FileCheck %s
// CHECK: error: this needs {{[0-9]+}} registers a thread (c: 128), and 256 threads at 2 blocks a multiprocessor
// CHECK-SAME: lower blocks_per_sm

// Fragments count only while they are live together.
// RUN: %kernel %s 'OPTIONS=threads = 32' | %until check-registers --verify-diagnostics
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
