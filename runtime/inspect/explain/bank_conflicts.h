// Counts the bank conflicts of a kernel's shared-memory instructions, from the addresses that they compute.
#pragma once

#include "compiler/thread/ops.h"

namespace tlc::explain {

struct SharedInstruction {
  Operation* op = nullptr;
  std::string name;     // "ld.shared, 8 bytes a thread"
  int64_t address = 0;  // one that it accesses
  // The most different words that lanes which are served together want of one bank: 1 is no conflict.
  // Nothing if that depends on sizes, scalars or the contents of tensors.
  std::optional<int> ways;
};

std::vector<SharedInstruction> count_bank_conflicts(thread::KernelOp kernel);

}  // namespace tlc::explain
