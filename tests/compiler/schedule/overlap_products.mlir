// DEFINE: %{check} = %until overlap-products 2>&1 | FileCheck %s --check-prefix
// A placement is stage and order.
// RUN: %attention | %{check} LATE
// LATE: tl.gemm %q, %k, {{.*}} tl.placement = #tl.placement<0,
// LATE: tl.gemm %p, %v, {{.*}} tl.placement = #tl.placement<1,
// RUN: %attention 'OPTIONS=overlap = false' | %{check} OFF
// OFF-NOT: tl.placement
// RUN: %attention D=256 N=128 | %{check} FULL
// FULL: remark: this product does not overlap the next iteration: that would take {{[0-9]+}} registers

// RUN: %kernel %s | %until overlap-products --verify-diagnostics
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.gemm %s, %s, %f : !S, !S, !F
  // expected-remark @+1 {{what it accumulates is needed within the iteration}}
  tl.gemm %s, %s, %g : !S, !S, !F
  tl.copy %g, %f : !F, !F
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
