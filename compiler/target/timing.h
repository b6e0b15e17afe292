// How long a launch takes, from what its grid points ask of the hardware. Nothing here depends on MLIR.
#pragma once

#include <array>

#include "compiler/target/target.h"

namespace tlc {

// The parts of a multiprocessor that work side by side. Logic is the half-rate pipe of comparisons,
// conversions and integers.
enum class Unit : uint8_t { Tensor, Special, Logic, Issue, SharedMemory };
using Cycles = std::array<double, 5>;

// Of the tensor cores' rate, what mma.sync reaches where there is wgmma.
inline constexpr double kMmaSyncShare = 0.62;

// The mean grid point of a launch, and the whole.
struct Workload {
  int64_t points = 1;
  int64_t first_extent = 1;  // of the grid
  double longest = 1;        // as a multiple of the mean point
  bool is_alone = true;      // whether a block has its multiprocessor to itself

  // Of a point's main loop, if it has one.
  double steps = 0;
  double loop_cycles = 0;
  double loop_bytes = 0;     // that it loads
  double shared_bytes = 0;   // of those, what neighbours along the first axis load too
  double sum_bytes = 0;      // of its accumulators
  double outside_bytes = 0;  // that one multiprocessor loads from beyond tensors' edges, in all its points

  double other_cycles = 0;
  double other_bytes = 0;
  bool hides_others = false;  // whether they run beside the next point's loop
  double memory_bytes = 0;    // of the whole launch, each once
  Unit busiest = Unit::Tensor;
};

// How the blocks of a cluster work together.
struct Deal {
  int parts = 1;    // that share one point's loop
  int sharers = 1;  // that take neighbouring points, and share loads
};

struct Timing {
  enum class Bound : uint8_t { Launch, Multiprocessor, L2, Memory };

  double ns = 0;
  Bound bound = Bound::Launch;
};

// The time that limits take side by side. Those that are near each other are not hidden in full.
double together(double a, double b, double c = 0);

// From an idle GPU with nothing in L2, to the end of the first launch or of one that `follows` another.
Timing timing_of(const Workload& work, Deal deal, const Target& target, bool follows = false);
// The fastest of those that are no greater than `most`.
Deal best_deal(const Workload& work, Deal most, const Target& target);

}  // namespace tlc
