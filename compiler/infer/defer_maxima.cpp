// A row's maximum is that of one of its lanes. So if only a loop that a warp may skip needs it, the lanes can
// vote on their own, and combine them only if that loop runs.
//
//   top(i) = max of s(i, ...)                     parts(i, lane) = this lane's max of %s
//   if any(top(i) > bar(i)) { ... }      ->       if any(parts(i, lane) > bar(i)) {
//                                                   top(i) = max of parts(i, ...);  ...
//                                                 }
#include "compiler/analysis/liveness.h"
#include "compiler/infer/parts.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

using tile::ParallelOp;

Operation* last_to_touch(Value fragment, Operation* before) {
  const Liveness liveness(fragment);
  Operation* op = before->getPrevNode();
  while (op != nullptr && !liveness.is_touched_by(op)) op = op->getPrevNode();
  return op;
}

// The maximum or minimum of whose results the loop makes a vector, element by element.
tile::PartialReduceOp passed_on_by(ParallelOp loop) {
  const SmallVector<Access> all = accesses(loop);
  if (all.size() != 2 || !isa<tile::LoadOp>(all[0].op) || !is_own_element(all[1]) ||
      !regular_map(all[0], loop) || all[1].op != &loop.getBody()->back() ||
      accesses_to(all[0].root).size() != 2 || contains<tile::PrintOp, tile::CheckOp>(loop))
    return nullptr;
  auto reduce = llvm::dyn_cast_if_present<tile::PartialReduceOp>(last_to_touch(all[0].root, loop));
  return reduce && reduce.getKind() != tile::Reduction::Sum && reduce.getKind() != tile::Reduction::AbsSum
             ? reduce
             : nullptr;
}

bool defer(Value top, ParallelOp flags, tile::WarpAnyOp any) {
  auto branch = cast<scf::IfOp>(any->getNextNode());
  auto copy = llvm::dyn_cast_if_present<ParallelOp>(last_to_touch(top, flags));
  tile::PartialReduceOp reduce = copy && writes(copy, top) ? passed_on_by(copy) : nullptr;
  const std::optional<Parts> form = reduce ? Parts::of(reduce) : std::nullopt;
  if (!form || form->spans_warps() || flags.getExtents() != shape_of(top) || shape_of(top).size() != 1 ||
      flags.getLayoutAttr().getValue() != form->layout_of_results() || Liveness(top).is_live_after(branch) ||
      llvm::any_of(accesses(flags),
                   [&](const Access& access) { return access.root == top && !is_own_element(access); }))
    return false;
  const Value parts = form->allocate(reduce.getDestination());
  const Value needed = form->allocate(any.getFlags());
  const Value tops = form->allocate(top);
  form->widen(cast<ParallelOp>(OpBuilder(copy).clone(*copy)),
              {{reduce.getDestination(), parts}, {top, tops}});
  form->widen(flags, {{top, tops}, {any.getFlags(), needed}});
  any.getFlagsMutable().assign(needed);
  copy->moveBefore(&branch.thenBlock()->front());
  OpBuilder builder(copy);
  tile::PartialReduceOp::create(builder, reduce.getLoc(), reduce.getKind(), parts, reduce.getDestination(),
                                reduce.getAxis());
  reduce.getDestinationMutable().assign(parts);
  return true;
}

}  // namespace

LogicalResult defer_maxima(tile::KernelOp kernel) {
  for (const tile::WarpAnyOp any : all_in<tile::WarpAnyOp>(kernel)) {
    const auto flags = cast<ParallelOp>(any->getPrevNode());
    // Two maxima may be those of different lanes.
    for (const Access& access : accesses(flags))
      if (!access.writes && is_fragment(access.root) && defer(access.root, flags, any)) break;
  }
  return success();
}

}  // namespace tlc
