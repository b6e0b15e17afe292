// RUN: %attention 'OPTIONS=overlap = false' | %until defer-sums | FileCheck %s
// CHECK: tl.alloc "sum_parts" {{.*}} !tl.buffer<128x4xf32, fragment>
// CHECK: tl.role consumer
// CHECK: scf.for
// CHECK: tl.partial_reduce abssum %s, %s_abssum_parts
// CHECK: } {tl.pipeline

// RUN: %kernel %s | %until defer-sums | FileCheck %s --check-prefix=BODY
// RUN: %attention 'OPTIONS=defer_sums = false' | %until defer-sums | FileCheck %s --check-prefix=KEPT
// KEPT-NOT: _parts
// KEPT: tl.partial_reduce abssum

// BODY: scf.for
// BODY: tl.partial_reduce abssum %f, %f_abssum_parts
// BODY: tl.partial_reduce sum %row_parts
tl.fill %zero, %row : !R
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
  tl.reduce abssum %f, %row axis 1 {accumulate} : !F, !R
}
tl.copy %row, %out : !R, !RS
// -----
// The sums of columns have parts in lanes and in warps.
// BODY: tl.alloc "row_parts" {{.*}} !tl.buffer<32x64xf32, fragment>
// BODY: tl.partial_reduce sum %row_parts, {{.*}} axis 0
tl.fill %zero, %row : !R
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
  tl.reduce abssum %f, %row axis 0 {accumulate} : !F, !R
}
tl.copy %row, %out : !R, !RS
// -----
// This loop needs the whole sum.
// BODY: tl.kernel
// BODY-NOT: _parts
tl.fill %zero, %row : !R
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
  tl.reduce abssum %f, %row axis 1 {accumulate} : !F, !R
  tl.copy %row, %out : !R, !RS
}
// -----
// Parts of both signs could overflow.
// BODY: tl.kernel
// BODY-NOT: _parts
tl.fill %zero, %row : !R
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
  tl.reduce sum %f, %row axis 1 {accumulate} : !F, !R
}
tl.copy %row, %out : !R, !RS
