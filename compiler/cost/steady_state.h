// How long a step of a loop takes once it is under way, if its statements run in a given order and at given
// stages.
#pragma once

#include "compiler/cost/work.h"

namespace tlc {

struct Scheduled {
  Operation* op;
  int64_t stage;
  Work work;
};

struct LoopSchedule {
  SmallVector<Scheduled> statements;  // in the order of a step
  llvm::SetVector<Value> versioned;
  Value exchanged;  // the tile whose barrier comes in halves, if any
};

// In cycles, when so many warpgroups share each statement and the units.
double period_of(const LoopSchedule& schedule, int warpgroups);

}  // namespace tlc
