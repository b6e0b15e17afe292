// Whether tensors share memory. A "no" is certain; a "yes" is certain for all but contrived strides.
#pragma once

#include <tl/tensor.h>

namespace tlc {

bool may_overlap_itself(const tl::TensorView& tensor);
// Interleaved views of one buffer, such as the slots of packed QKV, do not overlap.
bool may_overlap(const tl::TensorView& first, const tl::TensorView& second);

}  // namespace tlc
