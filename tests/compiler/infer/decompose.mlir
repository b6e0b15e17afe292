// RUN: %kernel %s 'OPTIONS=fused_math = false' | %until decompose --verify-diagnostics | FileCheck %s

// CHECK: tl.partial_reduce max %f, %f_max axis 1
// CHECK: tl.parallel [64]
// CHECK: tl.load %row
// CHECK-NEXT: arith.maximumf
tl.reduce max %f, %row axis 1 {accumulate} : !F, !R
// -----
// The whole source is read before anything is written.
// CHECK: tl.store %{{.*}}, %y_saved
// CHECK: tl.parallel
// CHECK: tl.load %y_saved
%below = tl.slice %y[%c1, %c0] [64, 64] : !Y to !YS
tl.copy %ys, %below : !YS, !YS
// -----
// CHECK: scf.for
// CHECK: math.fma
// CHECK-NOT: tl.gemm
%a = tl.alloc "a" : !tl.buffer<64x64xf32, shared>
// expected-remark @+1 {{does not use tensor cores}}
tl.gemm %a, %a, %f : !tl.buffer<64x64xf32, shared>, !tl.buffer<64x64xf32, shared>, !F
