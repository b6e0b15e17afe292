// Finds memory for a launch's workspace tensors: the caller's, or CUDA's pool.
#pragma once

#include "runtime/launcher/binding/binding.h"

namespace tlc {

// For the workspace tensors that the launch is not given.
int64_t workspace_bytes(const plan::Signature& signature, const Launch& launch);

// Gives them their places in `workspace`, which must have room.
void place_workspaces(const plan::Signature& signature, Launch& launch, const tl::Workspace& workspace,
                      tl::Memory memory);

// Allocates them in stream order instead. Dropping the result frees them in that order.
std::vector<std::shared_ptr<void>> allocate_workspaces(Launch& launch, int ordinal, tl::Stream stream);

}  // namespace tlc
