// RUN: tlc-opt %s --tl-confine-rare-branches | FileCheck %s --implicit-check-not=thread.opaque

tl.program "rare" version 1 {
%one = arith.constant 1 : i64
thread.kernel "rare" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 1024, cluster = 1, blocks_per_sm = 1, checks = []} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // CHECK: %[[BASE:.*]] = thread.special shared_base
  %base = thread.special shared_base
  %thread = thread.special thread_index
  %at = arith.addi %base, %thread : i32
  %some = arith.trunci %base : i32 to i1

  // CHECK: scf.for
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: %[[THREAD:.*]] = thread.opaque
  // CHECK-NEXT: %[[AT:.*]] = arith.addi %[[BASE]], %[[THREAD]]
  // CHECK-NEXT: thread.mbarrier_wait %[[AT]]
  scf.for %i = %c0 to %base step %c1 : i32 {
    scf.if %some { thread.mbarrier_wait %at, %c0 } {tl.rare}
    scf.if %some { thread.mbarrier_wait %at, %c0 }
  }
  // Outside a loop, nothing is hoisted.
  scf.if %some { thread.mbarrier_wait %at, %c0 } {tl.rare}
}
}
