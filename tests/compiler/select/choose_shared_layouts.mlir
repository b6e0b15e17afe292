// RUN: %gemm | %until choose-shared-layouts | FileCheck %s --check-prefix=ROWS
// ROWS: "a" {layout = #tl.layout<offset = [64:d1*1, 128:d0*1], swizzle = 128>
// ROWS: "b" {layout = #tl.layout<offset = [64:d1*1, 64:d0*1, 2:d1*64], swizzle = 128>
// RUN: %gemm 'TENSOR=contiguous_dim = 0' | %until choose-shared-layouts | FileCheck %s --check-prefix=COLUMNS
// COLUMNS: "a" {layout = #tl.layout<offset = [64:d0*1, 64:d1*1, 2:d0*64], swizzle = 128>
// RUN: %gemm N=96 | %until choose-shared-layouts | FileCheck %s --check-prefix=NARROW
// NARROW: "b" {layout = #tl.layout<offset = [32:d1*1, 64:d0*1, 3:d1*32], swizzle = 64>

// RUN: %kernel %s | %until choose-shared-layouts | FileCheck %s
// CHECK: "s" {layout = #tl.layout<offset = [64:d0*1, 64:d1*1]>, reason = "annotated"}
tl.annotate_layout %s : !S as #tl.layout<offset = [64:d0*1, 64:d1*1]>
tl.copy %xs, %s : !XS, !S
