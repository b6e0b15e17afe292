// RUN: %attention 'POLICY=policy full_column' | %until resolve-conflicts | FileCheck %s --check-prefix=ACROSS
// ACROSS: tl.alloc "s_max_partials" {{.*}} !tl.buffer<128x2xf32, shared>

// RUN: %kernel %s | %until resolve-conflicts --verify-diagnostics | FileCheck %s
// CHECK: tl.alloc "h" {layout = #tl.layout<register = [8:d1*1, {{.*}} lane = [8:d1*8, {{.*}} coalesced
tl.copy %xs, %h : !XS, !H
// -----
// A transpose between fragments that nothing else binds is free.
// CHECK: tl.kernel
// CHECK-NOT: _staged
// CHECK: tl.points
tl.gemm %s, %s, %f : !S, !S, !F
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %value = tl.load %f[%i, %j] : !F
  tl.store %value, %g[%j, %i] : !F
}
// -----
// An annotation stands, so the product gets an accumulator of its own.
// CHECK: tl.alloc "f" {{.*}} reason = "annotated"
// CHECK: tl.gemm %s, %s, %f_converted
tl.annotate_layout %f : !F as #tl.layout<register = [32:d1*1], lane = [32:d0*1], warp = [2:d0*32, 2:d1*32]>
// expected-remark @+1 {{'f_converted' is converted to another layout here, through 16384 bytes}}
tl.gemm %s, %s, %f {clear} : !S, !S, !F
// -----
// What is broadcast along the rows does not outvote the tile, however much of it there is.
// CHECK: tl.alloc "f" {layout = #tl.layout<register = [4:d1*1
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %value = tl.load %ys[%i, %j] : !YS
  %scale = tl.load %y[%c0, %i] : !Y
  %offset = tl.load %y[%c1, %i] : !Y
  %result = math.fma %value, %scale, %offset : f32
  tl.store %result, %f[%i, %j] : !F
}
// -----
// CHECK: tl.store %{{.*}}, %f_staged
// CHECK: tl.load %f_staged
// CHECK-NEXT: tl.store %{{.*}}, %row[
// expected-remark @+1 {{'f' is converted to another layout here, through 16384 bytes}}
tl.parallel [64] {
^bb0(%i: i64):
  %diagonal = tl.load %f[%i, %i] : !F
  tl.store %diagonal, %row[%i] : !R
}
