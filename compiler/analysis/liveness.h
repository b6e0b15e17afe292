// When the contents of a tile or variable still matter.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// What first happens to the contents that a tile has when some code starts.
enum class Fate : uint8_t {
  Kept,         // not read, and perhaps not wholly replaced
  Read,         // may be read
  Overwritten,  // certainly replaced before any read
};

class Liveness {
 public:
  explicit Liveness(Value root);

  [[nodiscard]] Fate fate(Operation* op) const;
  [[nodiscard]] Fate fate(Block& block) const { return fate_from(block, block.begin()); }
  // Whether what the tile holds after `op` may be read.
  [[nodiscard]] bool is_live_after(Operation* op) const;
  // Whether `op` or anything in it accesses the tile.
  [[nodiscard]] bool is_touched_by(Operation* op) const { return involved_.contains(op); }

 private:
  [[nodiscard]] Fate fate_from(Block& block, Block::iterator start) const;

  Value root_;
  DenseSet<Operation*> involved_;
};

// Positions in a walk of a kernel. Two tiles whose intervals are disjoint can share storage.
struct Interval {
  int begin;
  int end;  // inclusive

  [[nodiscard]] bool overlaps(Interval other) const { return begin <= other.end && other.begin <= end; }
};

class Intervals {
 public:
  explicit Intervals(Operation* kernel);

  [[nodiscard]] Interval of(Operation* op) const { return positions_.at(op); }
  // Nothing for a tile that is never accessed.
  [[nodiscard]] std::optional<Interval> of(Value root) const;

 private:
  DenseMap<Operation*, Interval> positions_;
};

// The statement of `kernel` after which the fragments whose contents matter weigh the most.
struct Pressure {
  int64_t weight = 0;
  Operation* statement = nullptr;
  SmallVector<Value> fragments;
};
Pressure peak_pressure(tile::KernelOp kernel, llvm::function_ref<int64_t(Value)> weight);

}  // namespace tlc
