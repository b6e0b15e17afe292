// Asks the cost model about each kernel of a program as it passes through the compiler.
#pragma once

#include <tl/runtime.h>

#include "compiler/cost/workload.h"
#include "runtime/launcher/binding/specialization.h"

namespace tlc {

class Forecast {
 public:
  // Sizes and scalars that the launch leaves open have their examples.
  Forecast(tile::ProgramOp program, const Launch& launch);

  // For PipelineOptions::at_end_of_phase.
  void look(tile::Phase phase, tile::KernelOp kernel);
  [[nodiscard]] const std::vector<tl::ExpectedTime>& times() const { return times_; }

 private:
  DenseMap<Value, int64_t> given_;
  std::vector<KernelWorkload> workloads_;
  std::vector<tl::ExpectedTime> times_;
};

// Runs only the passes that the forecast needs.
std::vector<tl::ExpectedTime> expected_times(const tl::Program& program, const Specialization& specialization,
                                             const Launch& launch);

}  // namespace tlc
