// RUN: tlc-opt %s --tl-hide-steps | FileCheck %s --implicit-check-not=thread.opaque

tl.program "steps" version 1 {
%one = arith.constant 1 : i64
thread.kernel "steps" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 1024, cluster = 1, blocks_per_sm = 1, checks = []} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %at = thread.special shared_base
  %pitch = thread.special thread_index
  %some = arith.trunci %pitch : i32 to i1

  // CHECK: %[[HIDDEN:.*]] = thread.opaque
  // CHECK-NEXT: arith.muli %{{.*}}, %[[HIDDEN]]
  scf.for %i = %c0 to %at step %c1 : i32 {
    %row = arith.muli %i, %pitch : i32
    scf.if %some { thread.mbarrier_wait %row, %c0 }
  }

  // No branch uses the first value, and the second has a constant step.
  scf.for %i = %c0 to %at step %c1 : i32 {
    %row = arith.muli %i, %pitch : i32
    thread.mbarrier_wait %row, %c0
    %line = arith.muli %i, %c1 : i32
    scf.if %some { thread.mbarrier_wait %line, %c0 }
  }
}
}
