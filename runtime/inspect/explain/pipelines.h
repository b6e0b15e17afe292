// Follows the statements of pipelined loops through the passes, to tell what one step of each loop does.
#pragma once

#include "compiler/tile/schedule_ops.h"
#include "runtime/inspect/explain/sources.h"

namespace tlc::explain {

class Pipelines {
 public:
  // Call it while the statements still have their placements. It numbers them, in their locations.
  void mark(tile::KernelOp kernel);
  // Of a kernel that is about to be lowered: each loop's statements, and the events of a steady step.
  Json describe(tile::KernelOp kernel, Sources& sources) const;

 private:
  struct Marked {
    std::optional<size_t> loop;  // the pipelined one that it is a statement of
    int64_t stage = 0;
  };
  class Step;

  std::vector<Marked> marked_;
};

}  // namespace tlc::explain
