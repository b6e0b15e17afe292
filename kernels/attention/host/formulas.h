// Hooks from parameters, for callers that have no C++ compiler, such as tlc.torch.flex_attention.
//
// A formula is steps with `;` between them, and the last gives its value. A step is an operation and its
// operands, with spaces between them: `sub key query;mul $0 0.5;add score $1`. An operand is a number,
// `true`, `false`, a field of Position, `score`, or `$n` for the value of step n. `load n i j` reads the
// tensor `captured_n`. Operations mean what PyTorch's do, on bool, i64 and f32.
#pragma once

#include "tl/kernels/attention.h"

namespace tl::kernels {

// From `score_formula`, `mask_formula`, the tensors `captured_n`, and the tensors of PyTorch's BlockMask.
AttentionHooks read_hooks(Parameters& parameters);

std::string captured_name(size_t place);

}  // namespace tl::kernels
