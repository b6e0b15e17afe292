// What a channel needs beside its mbarriers: proxy fences where threads and TMA or wgmma take turns at a
// slot, and a meeting of a warp's lanes before one of them releases it.
#pragma once

#include "compiler/tile/ops.h"

namespace tlc {

// Also removes the releases for which no producer will wait.
void fence_channels(tile::KernelOp kernel);

}  // namespace tlc
