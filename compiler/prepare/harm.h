// Which operations could do harm after a failed check, when tiles and variables may hold anything and inputs
// hold what was refused.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/ranges.h"

namespace tlc {

class Harm {
 public:
  explicit Harm(tile::KernelOp kernel);

  // Whether the operation itself, apart from those in it, could write a tensor, print, leave a tile, race,
  // divide the threads, or run for too long.
  bool can_do(Operation* op);

  // Whether it depends only on sizes, arguments, indices and tensors that the kernel does not write.
  bool follows_from_inputs(Value value);
  bool has_control_from_inputs(Operation* loop_or_branch);
  // Whether no data can make the loop much longer than a size.
  bool is_bounded_by_sizes(scf::ForOp loop);

 private:
  bool can_do(const Access& access);
  bool follows_sizes(Value value);

  DenseSet<Value> written_;
  Ranges ranges_;
  DenseMap<Value, bool> from_inputs_;
  DenseMap<Value, bool> from_sizes_;
};

}  // namespace tlc
