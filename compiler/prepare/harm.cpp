#include "compiler/prepare/harm.h"

#include "compiler/target/target.h"

namespace tlc {
namespace {

// What a value is computed from. For a loop's index, that is the loop's bounds.
ValueRange sources_of(Value value) {
  if (scf::ForOp loop = scf::getForInductionVarOwner(value)) return loop->getOperands();
  return value.getDefiningOp() != nullptr ? ValueRange(value.getDefiningOp()->getOperands()) : ValueRange();
}

}  // namespace

Harm::Harm(tile::KernelOp kernel) {
  for (const Access& access : accesses(kernel))
    if (access.writes) written_.insert(access.root);
}

bool Harm::follows_from_inputs(Value value) {
  if (const auto found = from_inputs_.find(value); found != from_inputs_.end()) return found->second;
  const bool follows =
      !written_.contains(value) &&
      !llvm::isa_and_present<tile::AllocOp, tile::NoPointFailedOp>(value.getDefiningOp()) &&
      llvm::all_of(sources_of(value), [&](Value source) { return follows_from_inputs(source); });
  return from_inputs_[value] = follows;
}

bool Harm::has_control_from_inputs(Operation* loop_or_branch) {
  return llvm::all_of(loop_or_branch->getOperands(), [&](Value value) { return follows_from_inputs(value); });
}

bool Harm::follows_sizes(Value value) {
  if (const auto found = from_sizes_.find(value); found != from_sizes_.end()) return found->second;
  Operation* op = value.getDefiningOp();
  const auto follows = [&](Value source) { return follows_sizes(source); };
  const bool result = llvm::isa_and_present<arith::MinSIOp>(op)
                          ? llvm::any_of(sources_of(value), follows)
                          : !llvm::isa_and_present<tile::LoadOp, tile::ScalarOp>(op) &&
                                llvm::all_of(sources_of(value), follows);
  return from_sizes_[value] = result;
}

bool Harm::is_bounded_by_sizes(scf::ForOp loop) {
  constexpr int64_t kLongest = 4 * kNarrowSizeLimit;
  const int64_t start = ranges_.of(loop.getLowerBound()).low;
  return ranges_.of(loop.getUpperBound()).high <= kLongest && follows_sizes(loop.getUpperBound()) &&
         (start >= 0 || (start >= -kLongest && follows_sizes(loop.getLowerBound())));
}

bool Harm::can_do(const Access& access) {
  if (is_in(access.root, tile::Space::Variable)) return false;
  const View view(access.buffer);
  const bool is_element = isa<tile::LoadOp, tile::StoreOp, tile::AtomicOp>(access.op);
  if (is_global(access.root) && written_.contains(access.root)) return true;
  const ValueRange starts = is_element ? indices_of(access.op) : ValueRange(view.offsets);
  if (!llvm::all_of(starts, [&](Value start) { return follows_from_inputs(start); })) return true;
  if (is_global(access.root)) return false;
  SmallVector<int64_t> last(shape_of(access.root));
  for (auto [dim, extent] : llvm::zip_equal(view.dims, view.shape)) last[dim] -= is_element ? 0 : extent - 1;
  return llvm::any_of(llvm::zip(starts, last), [&](auto subscript) {
    return !ranges_.of(std::get<0>(subscript)).within(0, std::get<1>(subscript) - 1);
  });
}

bool Harm::can_do(Operation* op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return tile::repeat_condition(loop) || !has_control_from_inputs(loop) || !is_bounded_by_sizes(loop);
  if (isa<scf::IfOp>(op)) return !has_control_from_inputs(op);
  if (isa<tile::PrintOp, tile::CheckOp, tile::RepeatIfOp>(op)) return true;
  return op->getNumRegions() == 0 &&
         llvm::any_of(accesses(op), [&](const Access& access) { return can_do(access); });
}

}  // namespace tlc
