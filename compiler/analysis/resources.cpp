#include "compiler/analysis/resources.h"

#include "compiler/analysis/folding.h"
#include "compiler/analysis/ranges.h"

namespace tlc {

const Target& target_of(Operation* op) {
  return *find_target(op->getParentOfType<tile::ProgramOp>().getTargetAttr().getValue());
}

int threads_at(Operation* op) {
  auto role = op->getParentOfType<tile::RoleOp>();
  return role && role.getRole() == tile::Role::Producer ? static_cast<int>(role.getThreads())
                                                        : point_threads(kernel_of(op));
}

bool uses_tensor_cores(tile::KernelOp kernel) {
  return llvm::any_of(all_in<tile::GemmOp>(kernel),
                      [](tile::GemmOp gemm) { return gemm.getUnit().has_value(); });
}

int64_t typical_blocks(tile::KernelOp kernel, int64_t most) {
  int64_t blocks = int64_t{split_parts(kernel)} * blocks_per_point(kernel);
  for (const Value extent : kernel.getGrid())
    blocks = std::min(blocks, most + 1) *
             std::clamp<int64_t>(Ranges::typical(extent).value_or(INT64_MAX), 0, most + 1);
  return blocks;
}

int packing(Type element, const Layout& layout) {
  const auto bits = static_cast<int>(element.getIntOrFloatBitWidth());
  const Digits& registers = layout.digits(Axis::Register);
  const bool has_pairs = !registers.empty() && registers[0].extent % 2 == 0;
  return (bits == 8 || bits == 16) && has_pairs && layout.size(Axis::Register) % (32 / bits) == 0 ? 32 / bits
                                                                                                  : 1;
}

int packing(Value buffer) {
  const bool may_pack = is_fragment(buffer) && element_bytes(buffer) <= 2 && !folding_of(buffer);
  return may_pack ? packing(element_of(buffer), layout_of(buffer)) : 1;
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
