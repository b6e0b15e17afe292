// DEFINE: %{check} = %until plan-stages 2>&1 | FileCheck %s --check-prefix
// A placement is stage and order.
// RUN: %gemm STAGES=4 'OPTIONS=warp_specialize = false' | %{check} AHEAD
// AHEAD: tl.copy %{{.*}}, %a {{.*}} tl.placement = #tl.placement<0,
// AHEAD: tl.gemm {{.*}} tl.placement = #tl.placement<3,
// RUN: %attention STAGES=1 'OPTIONS=warp_specialize = false, wgmma = false' | %{check} REFILL
// REFILL: tl.copy %{{.*}}, %k {{.*}} tl.placement = #tl.placement<0, 6>
// REFILL: tl.copy %{{.*}}, %v {{.*}} tl.placement = #tl.placement<1, 0>
// REFILL: tl.gemm %q{{.*}} tl.placement = #tl.placement<1, 5>

// RUN: %kernel %s | %until plan-stages --verify-diagnostics
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-remark @+2 {{no producer warp}}
  // expected-remark @+1 {{this load does not run ahead: it depends on the iterations before it}}
  tl.copy %zs, %s : !XS, !S
  tl.copy %s, %zs : !S, !XS
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
