// RUN: %kernel %s | %until align-halos | FileCheck %s

// The tile starts three elements into a vector, and ends two before one.
// CHECK: tl.alloc "u" : !tl.buffer<64x48xf16, shared>
// CHECK: tl.slice %x[{{.*}}] [64, 48]
// CHECK: ^bb0(%{{.*}}: i64, %[[J:.*]]: i64):
// CHECK: %[[MOVED:.*]] = arith.addi %[[J]], %c3_i64
// CHECK-NEXT: tl.load %u[%{{.*}}, %[[MOVED]]]
%c3 = arith.constant 3 : i64
%u = tl.alloc "u" : !tl.buffer<64x43xf16, shared>
%part = tl.slice %x[%m, %c3] [64, 43] : !X to !tl.buffer<64x43xf16, global>
tl.copy %part, %u : !tl.buffer<64x43xf16, global>, !tl.buffer<64x43xf16, shared>
tl.parallel [64, 43] {
^bb0(%i: i64, %j: i64):
  %value = tl.load %u[%i, %j] : !tl.buffer<64x43xf16, shared>
  tl.store %value, %z[%i, %j] : !X
}
// -----
// Here only the launch knows where it starts.
// CHECK: tl.alloc "u" : !tl.buffer<64x43xf16, shared>
%u = tl.alloc "u" : !tl.buffer<64x43xf16, shared>
%part = tl.slice %x[%m, %any] [64, 43] : !X to !tl.buffer<64x43xf16, global>
tl.copy %part, %u : !tl.buffer<64x43xf16, global>, !tl.buffer<64x43xf16, shared>
