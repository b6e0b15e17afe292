#include "compiler/budget/budget.h"

#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/tile/phases.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

// Each costs a copy of the kernel, so that more would make the time quadratic.
constexpr size_t kMostSeparateClaims = 16;

std::optional<std::string> overrun(const Usage& with, const Usage& without) {
  if (with.shared_bytes > std::max(with.shared_limit, without.shared_bytes)) {
    return fmt::format("that would take {} KiB of shared memory, of {}", in_kibibytes(with.shared_bytes),
                       in_kibibytes(with.shared_limit));
  }
  if (with.concession > without.concession) {
    return with.concession == Concession::Persistence
               ? "shared memory would then be too small for persistent blocks"
               : "shared memory would then be too small for loads to start early";
  }
  for (const auto count : {&Usage::unspilled_registers, &Usage::least_registers}) {
    if (with.*count - with.register_limit > std::max<int64_t>(without.*count - without.register_limit, 0))
      return fmt::format("that would take {} registers a thread, of {}", with.*count, with.register_limit);
  }
  return std::nullopt;
}

}  // namespace

mlir::OwningOpRef<tile::ProgramOp> copy_kernel(tile::KernelOp kernel, mlir::IRMapping& mapping) {
  mlir::OwningOpRef<tile::ProgramOp> program = kernel.getParentOp().cloneWithoutRegions();
  auto builder = OpBuilder::atBlockBegin(&program->getRegion().emplaceBlock());
  for (Operation& op : *kernel->getBlock())
    if (&op == kernel || op.getNumRegions() == 0) builder.clone(op, mapping);
  return program;
}

Usage measure(tile::KernelOp kernel, Reserve reserve) {
  Usage usage{.least_registers = least_registers(kernel).weight,
              .unspilled_registers = matrix_registers(kernel) + reserve.scratch_registers,
              .register_limit = register_plan(kernel).consumer};
  if (tile::phase_of(kernel) >= tile::Phase::Allocated) return usage;
  SharedPlan plan(kernel);
  // The loads that the program pipelines itself come first.
  for (const Value channel : plan.looped)
    if (!alloc_of(channel).getOrigin()) alloc_of(channel).setSlots(reserve.slots);
  for (SharedPlan::Store& store : plan.stores) store.buffers = reserve.staging && store.can_use(1) ? 1 : 0;
  usage.shared_bytes = plan.place();
  usage.shared_limit = plan.limit;
  usage.concession = plan.concession;
  return usage;
}

std::optional<Usage> Budget::usage(ArrayRef<Claim> claims, Reserve reserve) const {
  const mlir::ScopedDiagnosticHandler silence(kernel_->getContext(), [](mlir::Diagnostic&) {});
  mlir::IRMapping mapping;
  const mlir::OwningOpRef<tile::ProgramOp> program = copy_kernel(kernel_, mapping);
  for (const Claim& claim : claims) claim.change(mapping);
  int64_t together = 0;
  DenseSet<Operation*> scopes;
  for (const Claim& claim : claims)
    if (claim.together != nullptr && scopes.insert(claim.together).second)
      together = std::max(together,
                          all_matrix_registers(mapping.lookup(claim.together)) + reserve.scratch_registers);
  const tile::KernelOp copy = mapped(mapping, kernel_);
  if (failed(later_passes_(copy, reserve))) return std::nullopt;
  Usage usage = measure(copy, reserve);
  usage.unspilled_registers = std::max(usage.unspilled_registers, together);
  return usage;
}

std::optional<std::string> Budget::obstacle(ArrayRef<Claim> claims, Reserve reserve) const {
  if (closed_) return "the budget is closed";
  const std::optional<Usage> with = usage(claims, reserve);
  if (!with) return std::nullopt;
  std::optional<std::string> found = overrun(*with, {});
  std::optional<Usage> without = found ? usage({}, reserve) : std::nullopt;
  if (without && reserve.insists_on_scratch) without->unspilled_registers = 0;
  return without ? overrun(*with, *without) : found;
}

bool Budget::grant(ArrayRef<Claim> claims, Reserve reserve) const {
  if (closed_ || claims.empty()) return claims.empty();
  const std::optional<std::string> to_all = obstacle(claims, reserve);
  for (const auto [index, claim] : llvm::enumerate(claims)) {
    const bool is_tried_alone = to_all && claims.size() > 1 && index < kMostSeparateClaims;
    if (const std::optional<std::string> reason = is_tried_alone ? obstacle(claim, reserve) : to_all; !reason)
      claim.change({});
    else if (claim.location)
      remark(*claim.location, claim.technique) << claim.refusal << ": " << *reason;
  }
  return !to_all;
}

}  // namespace tlc
