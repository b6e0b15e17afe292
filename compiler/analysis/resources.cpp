#include "compiler/analysis/resources.h"

#include "compiler/analysis/ranges.h"

namespace tlc {

const Target& target_of(Operation* op) {
  return *find_target(op->getParentOfType<tile::ProgramOp>().getTargetAttr().getValue());
}

int threads_at(Operation* op) {
  auto role = op->getParentOfType<tile::RoleOp>();
  return role ? static_cast<int>(role.getThreads()) : consumer_threads(kernel_of(op));
}

bool uses_tensor_cores(tile::KernelOp kernel) {
  return llvm::any_of(all_in<tile::GemmOp>(kernel),
                      [](tile::GemmOp gemm) { return gemm.getUnit().has_value(); });
}

int64_t typical_blocks(tile::KernelOp kernel, int64_t most) {
  int64_t blocks = split_parts(kernel);
  for (const Value extent : kernel.getGrid())
    blocks = std::min(blocks, most + 1) *
             std::clamp<int64_t>(Ranges::typical(extent).value_or(INT64_MAX), 0, most + 1);
  return blocks;
}

int packing(Value buffer) {
  if (!is_fragment(buffer) || element_bytes(buffer) > 2 || element_of(buffer).isInteger(1)) return 1;
  const Digits registers = layout_of(buffer).digits(Axis::Register);
  const int per_word = 4 / element_bytes(buffer);
  return !registers.empty() && registers[0].extent % per_word == 0 ? per_word : 1;
}

bool waits_for_points(Operation* op) {
  return llvm::any_of(all_in<tile::AtomicOp>(op), [&](tile::AtomicOp atomic) {
    // One that does not acquire can still wait, for a count.
    const bool reads = is_global(atomic.getBuffer()) && atomic.getOld();
    for (Operation* around = atomic; reads && op->isAncestor(around); around = around->getParentOp())
      if (tile::repeat_condition(around)) return true;
    return false;
  });
}

}  // namespace tlc
