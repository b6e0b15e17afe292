// Tile IR prints as text that reads back the same.
// RUN: tlc-opt %s > %t.mlir
// RUN: tlc-opt %t.mlir | diff - %t.mlir
// RUN: tlc-opt %s --mlir-print-op-generic | tlc-opt | diff - %t.mlir
// RUN: FileCheck %s < %t.mlir

// CHECK: tl.program "written" version 1
tl.program "written" version 1 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  // CHECK: %M = tl.size "M" example 256
  %M = tl.size "M" example 256
  // CHECK: %scale = tl.scalar "scale" {fallback = 5.000000e-01 : f32} : f32
  %scale = tl.scalar "scale" {fallback = 0.5 : f32} : f32
  // CHECK: %x = tl.tensor input "x"[%M] : !tl.buffer<?x64xf16, global>
  %x = tl.tensor input "x" [%M] : !tl.buffer<?x64xf16, global>
  %y = tl.tensor output "y" [%M] : !tl.buffer<?xui8, global>
  %positive = arith.cmpi sgt, %M, %c0 : i64
  // CHECK: tl.require %{{.*}}, "M must be positive"
  tl.require %positive, "M must be positive"
  // CHECK: tl.kernel grid[%M, %{{.*}}] group %{{.*}} attributes {{.*}}threads = 128
  tl.kernel grid [%M, %c1] group %c1 attributes {threads = 128, persistence = 2 : i32, tma = false} {
  ^bb0(%m: i64, %n: i64):
    %a = tl.alloc "a" : !tl.buffer<64x64xf16, shared>
    %acc = tl.alloc "acc" : !tl.buffer<64x64xf32, fragment>
    %sum = tl.alloc "sum" : !tl.buffer<64xf32, fragment>
    // CHECK: %total = tl.alloc "total" : !tl.buffer<f32, variable>
    %total = tl.alloc "total" : !tl.buffer<f32, variable>
    // Digits are merged into their canonical form.
    // CHECK: as #tl.layout<offset = [64:d1*1, 64:d0*1], swizzle = 128>
    tl.annotate_layout %a : !tl.buffer<64x64xf16, shared>
        as #tl.layout<offset = [8:d1*1, 8:d1*8, 64:d0*1], swizzle = 128>
    // CHECK: as #tl.layout<register = [2:d0*8], lane = [4:replica, 8:d0*1], warp = [4:d0*16]>
    tl.annotate_layout %sum : !tl.buffer<64xf32, fragment>
        as #tl.layout<register = [2:d0*8], lane = [4:replica, 8:d0*1], warp = [4:d0*16]>
    tl.fill %scale, %acc : !tl.buffer<64x64xf32, fragment>
    scf.for %k = %c0 to %M step %c1 : i64 {
      // CHECK: tl.slice %x[%{{.*}}, %{{.*}}] [64, 64] : !tl.buffer<?x64xf16, global> to !tl.buffer<64x64xf16, global>
      %box = tl.slice %x[%k, %c0] [64, 64] : !tl.buffer<?x64xf16, global> to !tl.buffer<64x64xf16, global>
      tl.copy %box, %a : !tl.buffer<64x64xf16, global>, !tl.buffer<64x64xf16, shared>
      // CHECK: tl.gemm %a, %a, %acc policy full_row {transpose_b}
      tl.gemm %a, %a, %acc policy full_row {transpose_b}
          : !tl.buffer<64x64xf16, shared>, !tl.buffer<64x64xf16, shared>, !tl.buffer<64x64xf32, fragment>
      // CHECK: #tl.pipeline<num_stages = 3, order = [0, 1], stage = [0, 1]>
    } {tl.pipeline = #tl.pipeline<num_stages = 3, order = [0, 1], stage = [0, 1]>}
    // CHECK: tl.reduce abssum %acc, %sum axis 1
    tl.reduce abssum %acc, %sum axis 1 : !tl.buffer<64x64xf32, fragment>, !tl.buffer<64xf32, fragment>
    tl.store %scale, %total[] : !tl.buffer<f32, variable>
    // CHECK: tl.parallel [64]
    tl.parallel [64] {
    ^bb0(%i: i64):
      %value = tl.load %sum[%i] : !tl.buffer<64xf32, fragment>
      %byte = arith.fptoui %value : f32 to i8
      // CHECK: tl.store %{{.*}}, %y[%{{.*}}] : !tl.buffer<?xui8, global>
      tl.store %byte, %y[%i] : !tl.buffer<?xui8, global>
      // CHECK: tl.print ["row ", " is ", "\0A"], %{{.*}}, %{{.*}} : i64, f32
      tl.print ["row ", " is ", "\n"], %i, %value : i64, f32
    }
    // CHECK: tl.check %{{.*}}, "still positive"
    tl.check %positive, "still positive"
  }
}
