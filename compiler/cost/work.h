// What a statement asks of each unit of a multiprocessor, whichever threads share it.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/ranges.h"
#include "compiler/target/timing.h"

namespace tlc {

struct Work {
  Cycles cycles = {};
  double latency = 0;  // that its own instructions cannot cover

  double& operator[](Unit unit) { return cycles.at(static_cast<size_t>(unit)); }
  void add(const Work& other, double times = 1);
  [[nodiscard]] double busiest() const { return std::ranges::max(cycles); }
};

// How often a serial loop runs.
using Trips = llvm::function_ref<double(scf::ForOp)>;
inline constexpr double kGuessedTrips = 16;
// Nothing if data decide it. Where an outer index does, it is the mean.
std::optional<double> trips_of(scf::ForOp loop, Ranges& ranges);
// At the example sizes, or a guess.
double typical_trips(scf::ForOp loop);

// Of a statement before `decompose`, with all that it holds. Arithmetic on indices counts for nothing, and so
// do the masks that it decides.
Work work_of(Operation* statement, Trips trips = typical_trips);

}  // namespace tlc
