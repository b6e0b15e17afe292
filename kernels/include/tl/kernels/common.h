// What the shipped operators have in common.
#pragma once

#include <optional>

#include "tl/dsl.h"
#include "tl/program.h"
#include "tl/runtime.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// Overrides of the compiler's choices. None changes a result.
struct Schedule {
  int num_stages = 0;
  GridOptions grid = {};
};

enum class LogBase : uint8_t { two, e };

// Where a one-call function runs. Its tensors must be in that device's memory.
struct Where {
  Device device = Device::gpu;
  Stream stream = nullptr;
  // For the operators that need one. Memory that is too small is refused, with the size that would do.
  Workspace workspace = kPooledWorkspace;
};

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
