#include "runtime/jit/compile/forecast.h"

#include <numeric>

#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/driver/pipeline.h"
#include "runtime/jit/compile/variant.h"
#include "runtime/launcher/gpu/device.h"

namespace tlc {
namespace {

const char* name_of(Timing::Bound bound, Unit busiest) {
  constexpr std::array kUnits = {"tensor cores", "special functions", "logic", "issue", "shared memory"};
  const std::array bounds = {"launch", kUnits.at(static_cast<size_t>(busiest)), "L2", "memory"};
  return bounds.at(static_cast<size_t>(bound));
}

// With the numbers of this machine's first GPU, if it has one of that target. No context is made.
Target card_for(Target target) {
  try {
    const gpu::Device gpu(0);
    if (gpu.target().name != target.name) return target;
    constexpr double kShareOfPeak = 0.83;
    target.multiprocessors = gpu.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    target.memory_bytes_per_ns = kShareOfPeak * gpu.peak_bytes_per_ns();
    return target;
  } catch (const tl::Error&) {
    return target;
  }
}

}  // namespace

Forecast::Forecast(tile::ProgramOp program, const Launch& launch) {
  for (auto [size, number] : llvm::zip(program.getOps<tile::SizeOp>(), launch.sizes))
    if (number.known()) given_[size] = number.value;
  for (auto [scalar, number] : llvm::zip(program.getOps<tile::ScalarOp>(), launch.scalars))
    if (number.known() && scalar.getType().isInteger()) given_[scalar] = number.value;
}

// Loops are still whole when they are planned, and clusters and registers are known later.
void Forecast::look(tile::Phase phase, tile::KernelOp kernel) {
  if (phase == tile::Phase::Planned) workloads_.push_back(workload_of(kernel, given_));
  if (phase != tile::Phase::Resolved) return;
  KernelWorkload& work = workloads_.at(times_.size());
  constexpr double kCostOfSpills = 1.3;
  if (matrix_registers(kernel) + kScratchRegisters > register_plan(kernel).consumer)
    work.loop_cycles *= kCostOfSpills;
  const auto [ns, bound] = timing_of(work, {.parts = split_parts(kernel), .sharers = cluster_points(kernel)},
                                     card_for(target_of(kernel)), tl::total_ms(times_) > 0);
  times_.push_back({.ms = work.is_empty ? 0 : ns / 1e6,
                    .bound = work.is_empty ? "nothing, with no grid points" : name_of(bound, work.busiest),
                    .is_guess = work.is_guess});
}

std::vector<tl::ExpectedTime> expected_times(const tl::Program& program, const Specialization& specialization,
                                             const Launch& launch) {
  ParsedModule parsed(program);
  specialize(parsed.program(), specialization);
  Forecast forecast(parsed.program(), launch);
  parsed.check(
      lower_to_threads(parsed.module(), {.workarounds = nvrtc_workarounds(),
                                         .last_pass = "tl-check-budget",
                                         .at_end_of_phase = std::bind_front(&Forecast::look, &forecast)}));
  return forecast.times();
}

}  // namespace tlc

double tl::total_ms(std::span<const ExpectedTime> times) {
  return std::transform_reduce(times.begin(), times.end(), 0.0, std::plus(), std::mem_fn(&ExpectedTime::ms));
}
