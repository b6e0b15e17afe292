// How the points of a kernel's grid reach its thread blocks.
#pragma once

#include "compiler/lower/lowering.h"

namespace tlc {

// The work is numbered in units: one point, or a cluster's neighbouring points of the first axis.
class Grid {
 public:
  explicit Grid(Lowering& code);

  // Host values.
  [[nodiscard]] Value points() const { return points_; }
  [[nodiscard]] Value blocks() const { return blocks_; }

  // Run by one thread, before any role starts.
  void initialize_tickets(int reading_threads);
  // Runs the body for each point of this block. The role that `takes_tickets` passes them to the other.
  void lower(tile::PointsOp points, bool takes_tickets);

 private:
  SmallVector<Int> decode(Int unit);
  void run_point(tile::PointsOp points, Int unit);
  void run_queue(tile::PointsOp points, Int first, bool takes_tickets);

  Lowering& code_;
  int cluster_;                 // points in a unit
  SmallVector<Value> extents_;  // in units
  struct Bands {
    Value rows;  // values of the first axis in a band
    Value last_rows;
    Value units;
    Value plane_units;  // of all the bands
  };
  std::optional<Bands> bands_;
  Value points_;
  Value units_;
  Value blocks_;
};

}  // namespace tlc
