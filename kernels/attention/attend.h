// The launches of attention's forward pass, for `attention` and `decode`, which differ in their tensors.
#pragma once

#include "kernels/attention/tiling/operands.h"

namespace tl::kernels {

void attend(Kernel& k, const Operands& operands);

}  // namespace tl::kernels
