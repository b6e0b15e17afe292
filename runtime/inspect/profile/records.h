// Makes a timeline of what a launch recorded.
#pragma once

#include <tl/profile.h>

#include "compiler/timeline/clocks.h"

namespace tlc {

// `records` is the recording's tensor, in host memory. The kernels' names are left to the caller.
tl::Timeline read_records(const timeline::Recording& recording, const tl::TensorView& records);

}  // namespace tlc
