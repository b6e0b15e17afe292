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

// By one multiprocessor, from its accumulators.
inline constexpr double kStoredBytesPerCycle = 61;

// The mean grid point of a launch, and the whole.
struct Workload {
  int64_t points = 1;
  int64_t first_extent = 1;  // of the grid
  int64_t cut_extent = 1;    // of the axis along which its last wave can be cut off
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

// How blocks work together.
struct Deal {
  int parts = 1;    // of a cluster, that share one point's loop
  int sharers = 1;  // of a cluster, that take neighbouring points and share loads
  int splits = 1;   // that share the loop of a point of the last wave, and meet in another launch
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
// The points of a last wave that is far from full, or 0, and the most blocks that could share each.
struct Tail {
  int64_t points = 0;
  int splits = 1;
};
Tail tail_of(const Workload& work, int sharers, const Target& target);
// The fastest of those that are no greater than `most`.
Deal best_deal(const Workload& work, Deal most, const Target& target);

}  // namespace tlc
