#include "compiler/cost/workload.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/cost/elements.h"
#include "compiler/cost/steady_state.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

constexpr int64_t kSamples = 8;

double period_as_placed(scf::ForOp loop) {
  SmallVector<std::pair<int64_t, Scheduled>> placed;
  LoopSchedule schedule;
  for (Operation& op : *loop.getBody()) {
    if (!is_statement(&op)) continue;
    const Placement placement = placement_of(&op).value_or(Placement());
    placed.push_back({placement.order, {&op, placement.stage, work_of(&op)}});
    auto gemm = dyn_cast<tile::GemmOp>(op);
    if (!gemm || !gemm.getVersionedOperand()) continue;
    schedule.versioned.insert(tile::root_of(gemm.getA()));
    if (alloc_of(gemm.getA()).getExchanged()) schedule.exchanged = tile::root_of(gemm.getA());
  }
  llvm::stable_sort(placed, llvm::less_first());
  llvm::append_range(schedule.statements, llvm::make_second_range(placed));
  return period_of(schedule, std::max(consumer_threads(kernel_of(loop)) / kWarpgroupSize, 1));
}

// A step's work on the threads never hides in full behind the rest. This form fits attention's times.
double as_measured(double period, Work work) {
  constexpr double kStepCycles = 60;
  const double threads = std::max({work[Unit::Special], work[Unit::Logic], work[Unit::Issue]});
  return threads > 0 && work[Unit::Tensor] > 0
             ? std::hypot(period, std::min(threads, work[Unit::Tensor])) + kStepCycles
             : period;
}

bool follows_data(scf::ForOp loop) {
  llvm::SetVector<Value> sources(loop->operand_begin(), loop->operand_end());
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation* source = sources[next].getDefiningOp();
    if (llvm::isa_and_present<tile::LoadOp>(source)) return true;
    if (source != nullptr) sources.insert_range(source->getOperands());
  }
  return false;
}

// Adds up points. What lies in a pipelined loop of products counts as the main loop.
class Tally {
 public:
  Tally(tile::KernelOp kernel, KernelWorkload& total) : kernel_(kernel), total_(total) {}

  // Gives the point's cycles.
  double add_point(Ranges& ranges, double weight) {
    const double before = total_.loop_cycles + others_.busiest();
    add(*points_of(kernel_).getBody(), ranges, weight, nullptr);
    return (total_.loop_cycles + others_.busiest() - before) / weight;
  }

  void finish(Ranges& ranges) {
    total_.other_cycles = others_.busiest() + (total_.is_alone ? others_.latency : 0);
    all_.add(others_);
    total_.busiest = static_cast<Unit>(std::ranges::max_element(all_.cycles) - all_.cycles.begin());
    for (const auto& [use, bytes] : moved_) {
      Operation* tensor = use.getPointer();
      auto dynamic = cast<tile::TensorOp>(tensor).getExtents().begin();
      double size = element_bytes(tensor->getResult(0));
      for (const int64_t extent : shape_of(tensor->getResult(0)))
        size *=
            static_cast<double>(mlir::ShapedType::isDynamic(extent) ? ranges.of(*dynamic++).high : extent);
      total_.memory_bytes +=
          std::min(size, bytes * static_cast<double>(total_.points * split_parts(kernel_)));
    }
  }

 private:
  void add(Block& block, Ranges& ranges, double times, Operation* main_loop) {
    const auto trips = [&](scf::ForOp loop) {
      const std::optional<double> count = trips_of(loop, ranges);
      total_.is_guess |= (!count && !tile::repeat_condition(loop)) || follows_data(loop);
      return count.value_or(tile::repeat_condition(loop) ? 1 : kGuessedTrips);
    };
    for (Operation& op : block) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        const bool is_main =
            main_loop == nullptr && pipeline_of(loop) && !loop.getOps<tile::GemmOp>().empty();
        if (is_main) add_main_loop(loop, times * trips(loop));
        add(*loop.getBody(), ranges, times * trips(loop), is_main ? loop : main_loop);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        if (branch->hasAttr(tile::kRare)) continue;
        const Range holds = ranges.of(branch.getCondition());
        const double taken = holds.low == holds.high         ? static_cast<double>(holds.low)
                             : branch.elseBlock() != nullptr ? 0.5
                                                             : 1;
        if (taken > 0) add(*branch.thenBlock(), ranges, times * taken, main_loop);
        if (taken < 1 && branch.elseBlock() != nullptr)
          add(*branch.elseBlock(), ranges, times * (1 - taken), main_loop);
      } else {
        if (main_loop == nullptr) others_.add(work_of(&op, trips), times);
        add_bytes(&op, times, main_loop != nullptr);
      }
    }
  }

  void add_main_loop(scf::ForOp loop, double steps) {
    const auto [entry, is_new] = loops_.try_emplace(loop);
    auto& [work, period] = entry->second;
    if (is_new) {
      for (Operation& op : *loop.getBody()) work.add(work_of(&op));
      period = as_measured(total_.is_alone ? period_as_placed(loop) : work.busiest(), work);
    }
    all_.add(work, steps);
    total_.steps += steps;
    total_.loop_cycles += steps * period;
  }

  void add_bytes(Operation* statement, double times, bool in_main_loop) {
    for (const Access& access : accesses(statement)) {
      if (!is_global(access.root)) continue;
      const double bytes = times * elements_of(access, statement).value_or(0) * element_bytes(access.root);
      moved_[{access.root.getDefiningOp(), access.writes}] += bytes;
      (in_main_loop ? total_.loop_bytes : total_.other_bytes) += bytes;
      if (in_main_loop && is_channel_load(access.op) &&
          !control_of(cast<tile::CopyOp>(access.op)).contains(points_of(kernel_).getBody()->getArgument(0)))
        total_.shared_bytes += bytes;
    }
  }

  tile::KernelOp kernel_;
  KernelWorkload& total_;
  Work others_;
  Work all_;
  DenseMap<Operation*, std::pair<Work, double>> loops_;
  llvm::MapVector<llvm::PointerIntPair<Operation*, 1, bool>, double> moved_;
};

}  // namespace

KernelWorkload workload_of(tile::KernelOp kernel, DenseMap<Value, int64_t> given) {
  KernelWorkload total;
  for (tile::ClusterRankOp rank : all_in<tile::ClusterRankOp>(kernel)) given[rank] = 0;
  Ranges sizes(given);
  SmallVector<int64_t> extents;
  for (const Value axis : kernel.getGrid()) {
    const Range range = sizes.of(axis);
    total.is_guess |= range.low != range.high;
    total.is_empty |= range.high <= 0;
    extents.push_back(range.low == range.high ? std::clamp<int64_t>(range.low, 1, kMaxGridBlocks)
                                              : target_of(kernel).multiprocessors);
    total.points = std::min(total.points * extents.back(), kMaxGridBlocks);
  }
  total.first_extent = extents.front();
  total.cut_extent = *llvm::max_element(extents);
  total.is_alone = (fills_register_file(kernel) && blocks_per_sm(kernel) == 1) ||
                   total.points <= target_of(kernel).multiprocessors;

  Tally tally(kernel, total);
  double longest = 0;
  double mean = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    for (const auto [index, extent] : llvm::zip_equal(points_of(kernel).getBody()->getArguments(), extents))
      given[index] = (2 * sample + 1) * extent / (2 * kSamples);
    Ranges ranges(given);
    const double cycles = tally.add_point(ranges, 1.0 / kSamples);
    longest = std::max(longest, cycles);
    mean += cycles / kSamples;
  }
  for (tile::PeerOp peer : all_in<tile::PeerOp>(kernel))
    if (split_parts(kernel) > 1 && peer.getRank() == 1)
      total.sum_bytes += static_cast<double>(tile::buffer_type(peer).elements() * element_bytes(peer));
  // The first block's share of a split loop stands for each of the others.
  for (double* part : {&total.steps, &total.loop_cycles, &total.loop_bytes, &total.shared_bytes})
    *part *= split_parts(kernel);
  tally.finish(sizes);
  total.longest = mean > 0 ? longest / mean : 1;
  return total;
}

}  // namespace tlc
