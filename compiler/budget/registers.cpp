#include "compiler/budget/registers.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/folding.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"

namespace tlc {
namespace {

// The most registers of a thread that the accumulators of one loop's products take.
int64_t accumulator_registers(tile::KernelOp kernel) {
  DenseMap<Operation*, llvm::SmallDenseSet<Value>> seen;
  DenseMap<Operation*, int64_t> elements;
  int64_t most = 0;
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    Operation* loop = gemm->getParentOfType<scf::ForOp>();
    if (loop != nullptr && seen[loop].insert(gemm.getC()).second)
      most = std::max(most, elements[loop] += gemm.batches() * gemm.m() * gemm.n());
  }
  return most / consumer_threads(kernel);
}

Producer producer_for(Value channel) {
  if (is_filled_by_tma(channel)) return Producer::Tma;
  const auto multiplies = [&](const Access& access) {
    auto gemm = dyn_cast<tile::GemmOp>(access.op);
    return gemm && tile::is_asynchronous_product(gemm) && element_bytes(channel) == 1;
  };
  const bool turns = !has_tma_loads(channel) && !is_filled_by_cp_async(channel) &&
                     llvm::any_of(accesses_to(channel), multiplies);
  return turns ? Producer::Turning : Producer::Threads;
}

bool is_matrix(Value buffer) {
  return is_fragment(buffer) &&
         llvm::count_if(shape_of(buffer), [](int64_t extent) { return extent > 1; }) > 1;
}

// The flags of a vote are combined as they are made.
int64_t held_registers(Value fragment) {
  if (llvm::any_of(fragment.getUsers(), llvm::IsaPred<tile::WarpAnyOp>)) return 0;
  return register_count(fragment, point_threads(kernel_of(fragment.getDefiningOp())));
}

}  // namespace

RegisterPlan register_plan(tile::KernelOp kernel) {
  Producer producer = Producer::None;
  for (const Value channel : channels_of(kernel)) producer = std::max(producer, producer_for(channel));
  const int threads = consumer_threads(kernel);
  const RegisterPlan plain = plan_registers(threads, producer, blocks_per_sm(kernel), false);
  if (!target_of(kernel).has(kSetMaxRegisters) || !uses_tensor_cores(kernel) || plain.entry == kMaxRegisters)
    return plain;
  return plan_registers(threads, producer, blocks_per_sm(kernel), true, accumulator_registers(kernel));
}

int64_t register_count(Value fragment, int threads) {
  constexpr int kRegisterBytes = 4;
  const std::optional<Folding> folding = folding_of(fragment);
  const int bytes = folding ? kRegisterBytes : element_bytes(fragment);
  if (!has_layout(fragment)) {
    int64_t elements = 1;
    for (const auto [dim, extent] : llvm::enumerate(shape_of(fragment)))
      if (!folding || folding->kept[dim] != kNoDim) elements *= extent;
    return llvm::divideCeilSigned(elements * std::max(bytes, 2), threads * kRegisterBytes);
  }
  const int64_t places =
      (folding ? folding->partial_layout(layout_of(fragment)) : layout_of(fragment)).size(Axis::Register);
  return places / packing(fragment) * llvm::divideCeilSigned(bytes, kRegisterBytes);
}

Pressure least_registers(tile::KernelOp kernel) {
  Pressure peak = peak_pressure(kernel, held_registers);
  const int64_t limit = register_plan(kernel).consumer;
  for (const Access& access : accesses(kernel)) {
    if (!is_fragment(access.root)) continue;
    // A fragment that no later statement reads is never live, but all of its registers are declared.
    const bool accumulates = tile::is_asynchronous_product(access.op) && access.writes;
    const int64_t alone = held_registers(access.root) + (accumulates ? kBelowOperands : 0);
    if (alone > std::max(peak.weight, accumulates ? limit : kMaxRegisters))
      peak = {alone, access.op, {access.root}};
  }
  return peak;
}

int64_t matrix_registers(tile::KernelOp kernel) {
  // A lane's parts of the sums of its rows are a matrix only in shape.
  constexpr int64_t kPartialSums = 4;
  const auto weight = [](Value fragment) {
    return is_matrix(fragment) && held_registers(fragment) > kPartialSums ? held_registers(fragment) : 0;
  };
  return peak_pressure(kernel, weight).weight;
}

int64_t all_matrix_registers(Operation* scope) {
  DenseMap<Value, int64_t> counts;
  for (const Access& access : accesses(scope)) {
    if (!is_matrix(access.root)) continue;
    counts.try_emplace(access.root, register_count(access.root, threads_at(scope)));
    auto gemm = dyn_cast<tile::GemmOp>(access.op);
    if (!gemm || !gemm.getUnit()) continue;
    counts[access.root] = access.buffer == gemm.getC() ? gemm.getLayoutAttr().getValue().size(Axis::Register)
                                                       : register_operand_words(gemm);
  }
  return llvm::sum_of(llvm::make_second_range(counts), int64_t{0});
}

bool would_hold_fragments(tile::KernelOp kernel, int threads, const RegisterPlan& plan, int64_t copies) {
  const int64_t words =
      peak_pressure(kernel, [](Value fragment) { return register_count(fragment, 1); }).weight;
  return copies * words / threads + kScratchRegisters <= plan.consumer;
}

bool fills_register_file(tile::KernelOp kernel) {
  const RegisterPlan plan = register_plan(kernel);
  if (plan.rebalances()) return true;
  const int each_of_two =
      plan_registers(consumer_threads(kernel) + plan.producer_threads, Producer::None, 2, false).entry;
  return llvm::any_of(all_in<tile::GemmOp>(kernel), [&](tile::GemmOp gemm) {
    return gemm.getUnit() && isa<scf::ForOp>(gemm->getParentOp()) &&
           all_matrix_registers(gemm->getParentOp()) + kScratchRegisters > each_of_two;
  });
}

}  // namespace tlc
