// RUN: %kernel %s | %until check-parallel-loops --verify-diagnostics

tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  // expected-error @+1 {{all 64 iterations along index 1 of the parallel loop write the same element of 'row'}}
  tl.store %zero, %row[%i] : !R
}
// -----
tl.parallel [64] {
^bb0(%i: i64):
  // expected-error @+1 {{assigns to a variable that is declared outside it}}
  tl.store %zero, %var[] : !V
}
// -----
// A branch may single out one iteration, and each iteration has its own variables.
tl.parallel [64, 64] {
^bb0(%i: i64, %j: i64):
  %own = tl.alloc "own" : !V
  tl.store %zero, %own[] : !V
  %first = arith.cmpi eq, %j, %c0 : i64
  scf.if %first {
    tl.store %zero, %row[%i] : !R
  }
}
