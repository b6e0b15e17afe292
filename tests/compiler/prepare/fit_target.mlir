// DEFINE: %{check} = %until fit-target 2>&1 | FileCheck %s --check-prefix
// RUN: %kernel %s 'PROGRAM=target = "sm_86"' | %{check} STAGES
// STAGES: remark: this loop has 12 stages, not 15: sm_86 has no room for more
// STAGES: num_stages = 12
// RUN: %kernel %s 'PROGRAM=target = "sm_80"' 'OPTIONS=blocks_per_sm = 2' | %{check} BLOCKS
// BLOCKS: remark: blocks_per_sm is 1, not 2: sm_80 has no room for more
// BLOCKS: num_stages = 15
// RUN: %kernel %s 'PROGRAM=target = "sm_80"' | %{check} KEPT
// RUN: %kernel %s 'OPTIONS=blocks_per_sm = 2' | %{check} KEPT
// KEPT-NOT: remark
// KEPT: num_stages = 15
scf.for %k = %c0 to %N step %c1 : i64 {
  tl.copy %xs, %s : !XS, !S
  tl.gemm %s, %s, %f : !S, !S, !F
} {tl.pipeline = #tl.pipeline<num_stages = 15>}
