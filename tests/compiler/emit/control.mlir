// Loops and branches, the values that they carry, and which expressions get a variable.
// RUN: tlc-opt %s --tl-emit-cuda -o /dev/null > %t.cu
// RUN: grep -v '// control' %t.cu | FileCheck %s
// RUN: FileCheck %s --check-prefix=LINES < %t.cu
// RUN: %nvrtc %t.cu | FileCheck %s --check-prefix=PTXAS --implicit-check-not=warning

// PTXAS: 0 bytes stack frame
%one = arith.constant 1 : i64
%size = arith.constant 1 : i32
thread.kernel "control" points %one blocks %one arguments %size : i32 attributes
    {names = ["n"], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
^bb0(%n: i32):
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32

  // Carried values that change places are saved first, and a bound is evaluated once.
  // CHECK:      const i32 [[END:t[0-9]+]] = n + 4;
  // CHECK-NEXT: i32 [[A:t[0-9]+]] = 0;
  // CHECK-NEXT: i32 [[B:t[0-9]+]] = 1;
  // CHECK-NEXT: #pragma unroll 1
  // CHECK-NEXT: for (i32 i = 0; i < [[END]]; i += 1) {
  // CHECK-NEXT:   const u32 [[SUM:t[0-9]+]] = u32([[A]]) + u32([[B]]);
  // CHECK-NEXT:   const i32 [[OLD:t[0-9]+]] = [[A]];
  // CHECK-NEXT:   [[A]] = [[SUM]];
  // CHECK-NEXT:   [[B]] = [[OLD]];
  // CHECK-NEXT: }
  %end = arith.addi %n, %c4 overflow<nsw> : i32
  %pair:2 = scf.for %i = %c0 to %end step %c1 iter_args(%a = %c0, %b = %c1) -> (i32, i32) : i32 {
    %sum = arith.addi %a, %b : i32
    scf.yield %sum, %a : i32, i32
  }

  // CHECK-NEXT: i32 [[BEFORE:t[0-9]+]] = [[A]];
  // CHECK-NEXT: i32 [[AFTER:t[0-9]+]];
  // CHECK-NEXT: #pragma unroll 1
  // CHECK-NEXT: while (true) {
  // CHECK-NEXT:   [[AFTER]] = [[BEFORE]];
  // CHECK-NEXT:   if (!([[BEFORE]] > n)) break;
  // CHECK-NEXT:   [[BEFORE]] = [[AFTER]] >> 1;
  // CHECK-NEXT: }
  %small = scf.while (%x = %pair#0) : (i32) -> i32 {
    %large = arith.cmpi sgt, %x, %n : i32
    scf.condition(%large) %x : i32
  } do {
  ^bb0(%x: i32):
    %half = arith.shrsi %x, %c1 : i32
    scf.yield %half : i32
  }

  // CHECK-NEXT: i32 [[CHOSEN:t[0-9]+]];
  // CHECK-NEXT: if (n == 4) {
  // CHECK-NEXT:   [[CHOSEN]] = [[AFTER]];
  // CHECK-NEXT: } else {
  // CHECK-NEXT:   [[CHOSEN]] = [[B]];
  // CHECK-NEXT: }
  %four = arith.cmpi eq, %n, %c4 : i32
  %chosen = scf.if %four -> i32 {
    scf.yield %small : i32
  } else {
    scf.yield %pair#1 : i32
  }

  // CHECK-NEXT: u32 row[4] = {};
  // CHECK-NEXT: #pragma unroll{{$}}
  // CHECK-NEXT: for (i32 i_1 = 0; i_1 < 4; i_1 += 1) {
  // CHECK-NEXT:   row[i_1] = [[CHOSEN]] * (i_1 - 1);
  %row = thread.registers "row" : !thread.registers<4, i32>
  scf.for %i = %c0 to %c4 step %c1 : i32 {
    %less = arith.subi %i, %c1 overflow<nsw> : i32
    %product = arith.muli %chosen, %less overflow<nsw> : i32
    thread.set %product, %row[%i] : !thread.registers<4, i32>
  } {thread.unroll = 0}

  // A register is read before the write that follows it, although its only user comes later.
  // CHECK:      const u32 [[FIRST:t[0-9]+]] = row[0] ^ 4u;
  // CHECK-NEXT: row[0] = row[1];
  // CHECK-NEXT: row[1] = [[FIRST]];
  %first = thread.get %row[%c0] : !thread.registers<4, i32>
  %flipped = arith.xori %first, %c4 : i32
  %second = thread.get %row[%c1] : !thread.registers<4, i32>
  thread.set %second, %row[%c0] : !thread.registers<4, i32>
  thread.set %flipped, %row[%c1] : !thread.registers<4, i32>

  // Nor does a read move into a loop.
  // CHECK-NEXT: const u32 [[LAST:t[0-9]+]] = row[1];
  // CHECK-NEXT: #pragma unroll 2
  // CHECK:      tl::store_shared_u32(i_2, [[LAST]]);
  // LINES:      // control.mlir:[[@LINE+4]]
  // LINES-NEXT: tl::store_shared_u32
  %last = thread.get %row[%c1] : !thread.registers<4, i32>
  scf.for %i = %c0 to %n step %c4 : i32 {
    thread.store_shared %i, %last : (i32, i32) -> ()
  } {thread.unroll = 2}
}
