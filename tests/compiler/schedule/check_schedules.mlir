// RUN: %kernel %s | %until check-schedules --verify-diagnostics
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-note @+1 {{the other statement}}
  tl.fill %zero, %f : !F
  // expected-error @+1 {{(stage 0, order 1) reads 'f' before an earlier statement (stage 1, order 0) writes it}}
  tl.copy %f, %g : !F, !F
} {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [1, 0]>}
// -----
scf.for %k = %c0 to %N step %c1 : i64 {
  // expected-note @+1 {{the other statement}}
  tl.gemm %s, %s, %f : !S, !S, !F
  // expected-error @+1 {{writes it for the next iteration, and its contents outlive an iteration}}
  tl.copy %f, %g : !F, !F
} {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [0, 1]>}
// -----
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
  // expected-note @+1 {{the other statement}}
  tl.copy %s, %f : !S, !F
  // expected-error @+1 {{the producer loads 's', so its readers must share a stage}}
  tl.copy %s, %g : !S, !F
} {tl.pipeline = #tl.pipeline<order = [-1, 0, 1], stage = [-1, 0, 1]>}
