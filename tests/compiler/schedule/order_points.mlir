// DEFINE: %{check} = %until order-points | FileCheck %s --check-prefix
// RUN: %attention END=%m | %{check} GROWING
// GROWING: tl.kernel {{.*}} attributes {descends, {{.*}} uneven_axis = 0
// RUN: %attention | %{check} EVEN
// EVEN-NOT: uneven_axis
// RUN: %kernel %s | %{check} SHRINKING
// SHRINKING-NOT: descends
// SHRINKING: uneven_axis = 0
scf.for %n = %m to %N step %c1 : i64 {
  tl.copy %xs, %h : !XS, !H
  tl.copy %h, %zs : !H, !XS
}
