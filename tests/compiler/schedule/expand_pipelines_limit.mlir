// Nested stages multiply the code.
// RUN: %kernel %s | %until expand-pipelines --verify-diagnostics

// expected-error @+1 {{and the limit is 20000; lower num_stages, or make outer loops serial}}
scf.for %i = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
  scf.for %j = %c0 to %N step %c1 : i64 {
    tl.fill %zero, %g : !F
    scf.for %k = %c0 to %N step %c1 : i64 {
      tl.fill %zero, %row : !R
      tl.print ["step"]
    } {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [0, 15]>}
  } {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [0, 15]>}
} {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [0, 15]>}
