// RUN: %kernel %s | %until select-arithmetic | FileCheck %s
// RUN: %kernel %s 'OPTIONS=fused_math = false' | %until select-arithmetic | FileCheck %s --check-prefix=SINGLE
// SINGLE-NOT: thread.pair
// SINGLE: arith.mulf {{.*}} : f32
// SINGLE-NOT: thread.pair

// CHECK: thread.pair
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %old = tl.load %x[%i, %j] : !X
  %new = arith.mulf %old, %old : f16
  tl.store %new, %h[%i, %j] : !H
}
// CHECK: thread.round_pair
tl.copy %f, %h : !F, !H

// A division by 1 + exp(x) is one reciprocal. Any other is also scaled and corrected.
// CHECK: thread.approximate ex2
// CHECK: thread.approximate rcp
// CHECK-NOT: math.fma
// CHECK: thread.approximate rcp
// CHECK: math.fma
%value = tl.load %y[%c0, %c0] : !Y
%one = arith.constant 1.0 : f32
%power = math.exp %value : f32
%sum = arith.addf %one, %power : f32
%sigmoid = arith.divf %one, %sum : f32
%ratio = arith.divf %sigmoid, %power : f32
tl.store %ratio, %y[%c0, %c0] : !Y
