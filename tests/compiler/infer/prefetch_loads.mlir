// DEFINE: %{check} = %until prefetch-loads | FileCheck %s
// RUN: %kernel %s 'EXAMPLE=example 100' | %{check}
// CHECK: scf.for %[[N:.*]] =
// CHECK: tl.store %{{.*}}, %h[
// CHECK: arith.addi %[[N]], %c1
// CHECK: tl.prefetch %x

// With many blocks, others fill the gap.
// RUN: %kernel %s 'EXAMPLE=example 100000' | %{check} --check-prefix=NONE
// RUN: %kernel %s 'EXAMPLE=example 100' 'OPTIONS=overlap = false' | %{check} --check-prefix=NONE
// NONE: scf.for
// NONE-NOT: tl.prefetch
scf.for %n = %c0 to %any step %c1 : i64 {
  tl.parallel [64, 64] {
  ^bb0(%i: i64, %j: i64):
    %line = arith.muli %n, %i : i64
    %value = tl.load %x[%line, %j] : !X
    tl.store %value, %h[%i, %j] : !H
  }
  tl.copy %h, %zs : !H, !XS
} {tl.pipeline = #tl.pipeline<num_stages = 0>}
