// Refuses a kernel whose live fragments alone outgrow a thread's registers. ptxas would move them to local
// memory, many times slower, or fail on a wgmma.
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {

LogicalResult check_registers(tile::KernelOp kernel) {
  // ptxas keeps the operands of a wgmma above the first 24 registers.
  constexpr int64_t kBelowOperands = 26;
  const int threads = consumer_threads(kernel);
  const int budget = register_plan(kernel).consumer;
  // The flags of a vote are combined as they are made.
  auto count = [&](Value fragment) {
    return llvm::any_of(fragment.getUsers(), llvm::IsaPred<tile::WarpAnyOp>)
               ? 0
               : register_count(fragment, threads);
  };
  Pressure peak = peak_pressure(kernel, count);
  kernel.walk([&](tile::GemmOp gemm) {
    Pressure operands{kBelowOperands + count(gemm.getC()), gemm, {gemm.getC()}};
    if (is_wgmma(gemm) && operands.weight > std::max<int64_t>(peak.weight, budget)) peak = operands;
  });
  // A fragment that no later statement reads is never live, but all of its registers are declared.
  for (const Access& access : accesses(kernel))
    if (peak.weight <= budget && is_fragment(access.root) && count(access.root) > kMaxRegisters)
      peak = {count(access.root), access.op, {access.root}};
  if (peak.weight <= budget) return success();

  std::vector<std::string> parts;
  llvm::stable_sort(peak.fragments, [&](Value a, Value b) { return count(a) > count(b); });
  for (const Value fragment : peak.fragments)
    parts.push_back(fmt::format("{}: {}", tile::name_of(fragment), count(fragment)));
  return mlir::emitError(peak.statement->getLoc()) << fmt::format(
             "this needs {} registers a thread ({}), and {} threads{} have {} each; use smaller tiles{}",
             peak.weight, fmt::join(parts, ", "), threads,
             blocks_per_sm(kernel) > 1 ? fmt::format(" at {} blocks a multiprocessor", blocks_per_sm(kernel))
                                       : "",
             budget, blocks_per_sm(kernel) > 1 ? " or lower blocks_per_sm" : " or more threads");
}

}  // namespace tlc
