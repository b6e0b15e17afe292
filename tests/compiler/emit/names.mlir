// Whatever the user calls things and prints, the output is valid CUDA and their text stays text.
// RUN: tlc-opt %s --tl-emit-cuda -o /dev/null > %t.cu
// RUN: FileCheck %s < %t.cu
// RUN: %nvrtc %t.cu | FileCheck %s --check-prefix=PTXAS --implicit-check-not=warning

// PTXAS: entry function 'names'
%one = arith.constant 1 : i64
thread.kernel "names" points %one blocks %one
    arguments %one, %one, %one, %one, %one, %one, %one, %one, %one, %one, %one, %one
    : i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64 attributes
    {names = ["M", "int", "threadIdx", "NULL", "u32", "__x; y", "x_y", "", "2nd", "printf", "tl", "t0"],
     threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  // CHECK:      const i64 M,
  // CHECK-NEXT: const i64 int_,
  // CHECK-NEXT: const i64 threadIdx_,
  // CHECK-NEXT: const i64 NULL_,
  // CHECK-NEXT: const i64 u32_,
  // CHECK-NEXT: const i64 x_y,
  // CHECK-NEXT: const i64 x_y_1,
  // CHECK-NEXT: const i64 t0,
  // CHECK-NEXT: const i64 t2nd,
  // CHECK-NEXT: const i64 printf,
  // CHECK-NEXT: const i64 tl,
  // CHECK-NEXT: const i64 t0_1) {
^bb0(%m: i64, %1: i64, %2: i64, %3: i64, %4: i64, %5: i64, %6: i64, %7: i64, %8: i64, %9: i64, %10: i64, %11: i64):
  %thread = thread.special thread_index
  %real = arith.sitofp %thread : i32 to f32
  // CHECK:      // two\nlines\134:7
  // CHECK-NEXT: ::printf("100%% \042%lld\134\077\077/%g\303\251%c\n", i64(M), double(float(i32(threadIdx.x))), 0);
  thread.print %m, %real {text = ["100% \"", "\\??/", "é\00\n"]} : (i64, f32) -> () loc("dir/two\nlines\\":7:1)
  // CHECK: tl::fence_async_proxy();
  thread.fence async_proxy
}
