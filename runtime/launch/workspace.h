// Lays out a launch's workspace tensors in the caller's memory.
#pragma once

#include "runtime/launch/binding.h"

namespace tlc {

// For the workspace tensors that the launch is not given.
int64_t workspace_bytes(const plan::Signature& signature, const Launch& launch);

// Gives them their places in `workspace`, which must have room.
void place_workspaces(const plan::Signature& signature, Launch& launch, const tl::Workspace& workspace,
                      tl::Memory memory);

}  // namespace tlc
