// DEFINE: %{check} = %until pack-points | FileCheck %s
// RUN: %kernel %s 'EXAMPLE=example 100000' | %{check}
// CHECK: tl.kernel {{.*}} points_per_block = 4 {{.*}} threads = 32

// RUN: %kernel %s 'EXAMPLE=example 100' 'OPTIONS=threads = 32' | %{check} --check-prefix=ALONE
// RUN: %kernel %s 'EXAMPLE=example 100000' 'OPTIONS=threads = 64' | %{check} --check-prefix=ALONE
// ALONE-NOT: points_per_block
// ALONE: tl.points
tl.copy %out, %row : !RS, !R
tl.copy %row, %out : !R, !RS
