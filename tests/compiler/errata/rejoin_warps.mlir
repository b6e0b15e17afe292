// RUN: tlc-opt %s --tl-rejoin-warps | FileCheck %s --implicit-check-not=thread.sync_warp

tl.program "rejoin" version 1 {
%one = arith.constant 1 : i64
thread.kernel "rejoin" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 1024, cluster = 1, blocks_per_sm = 1, checks = []} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %at = thread.special shared_base
  %thread = thread.special thread_index
  %some = arith.trunci %thread : i32 to i1
  %word = thread.load_shared %at : (i32) -> i32
  %all = arith.trunci %word : i32 to i1

  // A whole warp waits as one.
  thread.mbarrier_wait %at, %c0
  scf.if %all { thread.barrier %c1 {threads = 32} }

  // A barrier that is in no branch brings the lanes together.
  scf.if %some { thread.mbarrier_wait %at, %c0 }
  thread.barrier %c1 {threads = 32}
  scf.if %all { thread.barrier %c1 {threads = 32} }

  // A shuffle does not, and a branch that needs only some lanes may be entered by any.
  // CHECK:      thread.shuffle
  // CHECK:      thread.store_shared
  // CHECK-NEXT: }
  // CHECK-NEXT: thread.sync_warp
  // CHECK-NEXT: scf.if
  scf.if %some { thread.mbarrier_wait %at, %c0 }
  %first = thread.shuffle %thread, %c0 : (i32, i32) -> i32
  scf.if %some { thread.store_shared %at, %first : (i32, i32) -> () }
  scf.if %all { thread.barrier %c1 {threads = 32} }

  // Lanes that part at the end of a loop's body meet in the next iteration, and after the last.
  // CHECK:      scf.for
  // CHECK-NEXT:   thread.sync_warp
  // CHECK:        thread.print {{.*}}
  // CHECK-NEXT: }
  // CHECK-NEXT: thread.sync_warp
  // CHECK-NEXT: scf.if
  scf.for %i = %c0 to %word step %c1 : i32 {
    scf.if %all { thread.barrier %c1 {threads = 32} }
    thread.print {text = ["again"]} : () -> ()
  }
  scf.if %all { thread.barrier %c1 {threads = 32} }
}
}
