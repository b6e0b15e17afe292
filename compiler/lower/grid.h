// How the points of a kernel's grid reach its thread blocks.
#pragma once

#include "compiler/lower/rings.h"

namespace tlc {

// The work is numbered in units: one point, or a cluster's neighbouring points of the first axis.
class Grid {
 public:
  explicit Grid(Lowering& code);

  // Host values.
  [[nodiscard]] Value points() const { return points_; }
  [[nodiscard]] Value blocks() const { return blocks_; }

  // Run by one thread, before any role starts. The roles are so many whole warps, and perhaps one thread.
  void initialize_tickets(int warps, bool has_lone_thread);
  // Runs the body for each point of this block. The role that `takes_tickets` passes them to the other.
  void lower(tile::PointsOp points, bool takes_tickets);

 private:
  SmallVector<Int> decode(Int unit);
  void run_point(tile::PointsOp points, Int unit);
  Value pass_ticket(Ring& tickets, Int units, bool takes_tickets);
  void run_queue(tile::PointsOp points, Int first, bool takes_tickets);

  Lowering& code_;
  int cluster_;                 // points in a unit
  SmallVector<Value> extents_;  // in units
  struct Bands {
    SmallVector<size_t> row_axes;  // together they count the rows
    size_t column_axis = 0;
    SmallVector<size_t> plane_axes;
    Value all_rows;
    Value rows;  // of a band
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
