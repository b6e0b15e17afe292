// Views of DLPack tensors. Only this header needs DLPack's own.
#pragma once

#include <dlpack/dlpack.h>
#include <tl/tensor.h>

namespace tl {

// Throws Error for a device or an element type that tlc does not have.
TensorView view_of(const DLTensor& tensor);

}  // namespace tl
