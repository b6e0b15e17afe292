// RUN: %kernel %s | %until read-schedules --verify-diagnostics | FileCheck %s

// Arithmetic and element reads are no statements.
// CHECK: tl.copy {{.*}} {tl.placement = #tl.placement<-1, -1>}
// CHECK-NEXT: tl.load %var[] :
// CHECK-NEXT: tl.fill {{.*}} {tl.placement = #tl.placement<1, 0>}
// CHECK-NEXT: tl.copy {{.*}} {tl.placement = #tl.placement<1, 0>}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
  %value = tl.load %var[] : !V
  tl.fill %value, %f : !F
  tl.copy %s, %g : !S, !F
} {tl.pipeline = #tl.pipeline<order = [-1, 0], stage = [-1, 1], group = [array<i64: 0>, array<i64: 1, 2>]>}
// CHECK-NOT: tl.placement
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
} {tl.pipeline = #tl.pipeline<num_stages = 2>}
// -----
// expected-error @+1 {{order and stage have 2 entries, but the loop has 1 statements}}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
} {tl.pipeline = #tl.pipeline<order = [0, 1], stage = [0, 0]>}
// -----
// expected-error @+1 {{a group names statement 1, but the loop has 1 statements}}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
} {tl.pipeline = #tl.pipeline<order = [0], stage = [0], group = [array<i64: 0, 1>]>}
// -----
// expected-error @+1 {{statement 1 of 2 is in 0 groups}}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
  tl.fill %zero, %g : !F
} {tl.pipeline = #tl.pipeline<order = [0], stage = [0], group = [array<i64: 0>]>}
// -----
// expected-error @+1 {{both must be -1}}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
} {tl.pipeline = #tl.pipeline<order = [0], stage = [-1]>}
// -----
// expected-error @+1 {{a stage must be under 16}}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
} {tl.pipeline = #tl.pipeline<order = [0], stage = [16]>}
// -----
// expected-error @+1 {{another group has that order}}
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.fill %zero, %f : !F
  tl.fill %zero, %g : !F
} {tl.pipeline = #tl.pipeline<order = [0, 0], stage = [0, 1]>}
