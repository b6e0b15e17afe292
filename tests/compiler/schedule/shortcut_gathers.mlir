// RUN: %kernel %s | %until shortcut-gathers | FileCheck %s
// RUN: %kernel %s 'OPTIONS=tma = false' | %until shortcut-gathers | FileCheck %s --check-prefix=OFF
// OFF-NOT: by tma

// CHECK: tl.channel_acquire %s
// CHECK: scf.if
// CHECK-NEXT: tl.copy %{{.*}}, %s by tma
// CHECK-NEXT: } else {
// CHECK-NEXT: tl.copy %{{.*}}, %s by cp_async
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %line = arith.addi %k, %i : i64
    %element = tl.load %x[%line, %j] : !X
    %wanted = arith.cmpi slt, %line, %m : i64
    %nothing = arith.constant 0.0 : f16
    %chosen = arith.select %wanted, %element, %nothing : f16
    tl.store %chosen, %s[%i, %j] : !S
  }
  tl.gemm %s, %s, %f : !S, !S, !F
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
